package survey

import (
	"context"
	"fmt"
	"math"
	"slices"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/quant"
)

type survey struct {
	file    *checkpoint.File
	device  *autograd.Device
	schemes []scheme
	// first reports whether a tensor's blocks run along its matrices' first axis.
	first  func(name string) bool
	report Report
}

// Run measures every matrix under every scheme, and writes options.Out if it is set.
func Run(ctx context.Context, options Options) (*Report, error) {
	schemes, err := options.schemes()
	if err != nil {
		return nil, err
	}
	if err := options.checkOut(); err != nil {
		return nil, err
	}
	file, err := checkpoint.Open(options.File)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	matrices, reasons, err := options.partition(file)
	if err != nil {
		return nil, err
	}
	first, err := options.contractsFirst(file)
	if err != nil {
		return nil, err
	}
	device, err := autograd.Open(options.Device)
	if err != nil {
		return nil, err
	}
	defer device.Close()

	s := survey{file, device, schemes, first, Report{Device: device.Name(), Reasons: reasons, Out: options.Out}}
	s.report.Skipped = slices.DeleteFunc(file.Names(), func(name string) bool { return reasons[name] == "" })
	if options.Out != "" {
		return &s.report, s.write(ctx)
	}
	for _, name := range matrices {
		if _, err := s.measure(ctx, name); err != nil {
			return nil, fmt.Errorf("tensor %q: %w", name, err)
		}
	}
	return &s.report, nil
}

// write measures each matrix when the writer asks for it, so that a file larger
// than memory can pass through.
func (s *survey) write(ctx context.Context) error {
	var tensors []checkpoint.Tensor
	for _, name := range s.file.Names() {
		info, _ := s.file.Info(name)
		load := func() ([]byte, error) { return s.file.Bytes(name) }
		if s.report.Reasons[name] == "" {
			info.DType = checkpoint.F32
			load = func() ([]byte, error) {
				rounded, err := s.measure(ctx, name)
				return checkpoint.FromFloat32(name, rounded).Data, err
			}
		}
		tensors = append(tensors, checkpoint.Tensor{Name: name, DType: info.DType, Shape: info.Shape, Load: load})
	}
	return checkpoint.Write(s.report.Out, tensors, s.file.Metadata())
}

// measure reports a tensor under each scheme, and returns its values under the last.
func (s *survey) measure(ctx context.Context, name string) (rounded []float32, err error) {
	info, _ := s.file.Info(name)
	values, err := s.file.Float32(name)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(values, func(x float32) bool { return !(math.Abs(float64(x)) <= math.MaxFloat32) }); i >= 0 {
		return nil, fmt.Errorf("%s is %v, which no scale can hold: leave the tensor out with --skip", place(i, info.Shape), values[i])
	}
	rounded = make([]float32, len(values))
	for _, scheme := range s.schemes {
		result := Result{Tensor: name, Shape: info.Shape, Scheme: scheme.name}
		if s.first(name) {
			result.Axis = "first"
		}
		if err := s.round(ctx, rounded, values, scheme.spec, &result); err != nil {
			return nil, fmt.Errorf("%s: %w", scheme.name, err)
		}
		s.report.Results = append(s.report.Results, result)
	}
	return rounded, nil
}

func place(index int, shape []int) string {
	rows, cols := shape[len(shape)-2], shape[len(shape)-1]
	text := fmt.Sprintf("row %d, column %d", index/cols%rows, index%cols)
	if len(shape) > 2 {
		text += fmt.Sprintf(" of matrix %d", index/cols/rows)
	}
	return text
}

// round quantizes each matrix of a tensor on its own, and fills in the result's measures.
func (s *survey) round(ctx context.Context, rounded, values []float32, spec quant.Spec, result *Result) error {
	rows, cols := result.Shape[len(result.Shape)-2], result.Shape[len(result.Shape)-1]
	orient := func(matrix []float32, _, _ int) []float32 { return matrix }
	if result.Axis == "first" {
		rows, cols, orient = cols, rows, transpose
	}
	sums := tally{distances: make([]float32, 0, len(values))}
	for at := 0; at < len(values); at += rows * cols {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		matrix := orient(values[at:at+rows*cols], cols, rows)
		q, err := s.quantize(tensor.New(tensor.WithShape(rows, cols), tensor.WithBacking(matrix)), spec)
		if err != nil {
			return err
		}
		back := q.Dequantize()
		sums.add(matrix, back, q)
		copy(rounded[at:], orient(back, rows, cols))
		result.Bytes += q.Bytes()
	}
	result.Loss = sums.loss()
	return nil
}

func (s *survey) quantize(values *tensor.Dense, spec quant.Spec) (*quant.Tensor, error) {
	matrix, err := autograd.Upload(s.device, values, quant.FP32)
	if err != nil {
		return nil, err
	}
	defer matrix.Free()
	q, err := autograd.Quantize(matrix, spec)
	if err != nil {
		return nil, err
	}
	defer q.Free()
	return q.Download()
}
