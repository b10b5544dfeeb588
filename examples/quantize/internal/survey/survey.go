// Package survey quantizes the matrices of a safetensors file, one at a time,
// and measures what each scheme loses.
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
	report  Report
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
	matrices, others, err := options.partition(file)
	if err != nil {
		return nil, err
	}
	device, err := autograd.Open(options.Device)
	if err != nil {
		return nil, err
	}
	defer device.Close()

	s := survey{file, device, schemes, Report{Device: device.Name(), Skipped: others, Out: options.Out}}
	if options.Out != "" {
		return &s.report, s.write(ctx, matrices)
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
func (s *survey) write(ctx context.Context, matrices []string) error {
	var tensors []checkpoint.Tensor
	for _, name := range s.file.Names() {
		info, _ := s.file.Info(name)
		load := func() ([]byte, error) { return s.file.Bytes(name) }
		if slices.Contains(matrices, name) {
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

// measure reports a matrix under each scheme, and returns its values under the last.
func (s *survey) measure(ctx context.Context, name string) (rounded []float32, err error) {
	info, _ := s.file.Info(name)
	values, err := s.file.Float32(name)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(values, func(x float32) bool { return !(math.Abs(float64(x)) <= math.MaxFloat32) }); i >= 0 {
		return nil, fmt.Errorf("row %d, column %d is %v, which no scale can hold: leave the tensor out with --skip",
			i/info.Shape[1], i%info.Shape[1], values[i])
	}
	matrix, err := autograd.Upload(s.device, tensor.New(tensor.WithShape(info.Shape...), tensor.WithBacking(values)), quant.FP32)
	if err != nil {
		return nil, err
	}
	defer matrix.Free()
	for _, scheme := range s.schemes {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		q, err := quantize(matrix, scheme.spec)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", scheme.name, err)
		}
		rounded = q.Dequantize()
		s.report.Results = append(s.report.Results, Result{
			Tensor: name, Shape: info.Shape, Scheme: scheme.name, Loss: compare(values, rounded, q), Bytes: q.Bytes(),
		})
	}
	return rounded, nil
}

func quantize(matrix *autograd.Value, spec quant.Spec) (*quant.Tensor, error) {
	q, err := autograd.Quantize(matrix, spec)
	if err != nil {
		return nil, err
	}
	defer q.Free()
	return q.Download()
}
