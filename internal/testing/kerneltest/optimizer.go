package kerneltest

import (
	"fmt"
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

func estimateCases() (cases []Case) {
	paper := quant.Estimator{K: 5, Cap: 3}
	samples := append(randomSamples(basicShapes...),
		sample{"every BF16 to 6", shape{256, 256}, bf16UpTo(6)},
		sample{"NaN", small, Normal(1).With(nan, 0.5)})
	for i, c := range []struct {
		scheme    string
		format    quant.Format
		estimator quant.Estimator
	}{
		{"e2m1-row", quant.FP32, paper}, {"e2m1-row", quant.FP16, paper}, {"ties-up", quant.BF16, paper},
		{"e2m1", quant.FP32, quant.Estimator{K: 1, Cap: 2}}, {"e1m2", quant.FP32, quant.Estimator{K: 2.5, Cap: 40}},
		{"nvfp4-16x16", quant.FP32, paper}, {"mxfp4", quant.FP32, paper}, {"fitted", quant.FP32, quant.Estimator{K: 1.25, Cap: 3}},
	} {
		for j, x := range samples {
			cases = append(cases, Case{fmt.Sprintf("Estimate/%s %v/%v", c.scheme, c.format, x), i == 0 && x.shape == ragged, func(s *Setup) {
				k := estimateOf(s, c.scheme, c.format, x, (i+j)%2 == 1)
				k.Estimator = c.estimator
				// The slope may be the next BF16 value.
				bound := sumBound(k.Out, func([]float64) {})
				bound.Relative, bound.Absolute = 0x1p-7, 0x1p-7
				s.Run(k).Within(k.Out.Tensor, bound)
			}})
		}
	}
	// With a slope of 1, every device gives the pull's bits.
	for i, name := range []string{"fitted", "e2m1", "e1m2"} {
		for j, x := range samples {
			cases = append(cases, Case{fmt.Sprintf("Estimate/%s pull/%v", name, x), i == 0 && x.shape == ragged, func(s *Setup) {
				k := estimateOf(s, name, quant.FP32, x, (i+j)%2 == 1)
				k.Estimator, k.Pull = quant.Estimator{K: 1, Cap: 1}, 0.15
				s.Run(k)
			}})
		}
	}
	return cases
}

// estimateOf casts a sample by a scheme, and returns the kernel for that weight, with no estimator yet.
func estimateOf(s *Setup, name string, format quant.Format, x sample, accumulate bool) *backend.Estimate {
	target := s.Target("Quantized", scheme(name), x.rows, x.cols)
	weight := identity(s, format, x.shape, x.data)
	k := &backend.Estimate{
		Grad: s.Input("Grad", quant.FP32, x.rows, x.cols, Normal(1)), Weight: matrixOf(weight), Format: weight.Format,
		Quantized: target.Packed, Out: s.Gradient("Out", x.rows, x.cols, accumulate),
	}
	s.Given(&backend.Cast{Source: weight, Rows: target})
	return k
}

// stored returns the spec of optimizer state in a format.
func stored(format quant.Format) quant.Spec {
	if format == quant.FP32 {
		return quant.Spec{}
	}
	return quant.Spec{Format: format, Scale: powerOfTwo}
}

func gradNormCases() (cases []Case) {
	mixed := []quant.Format{quant.FP32, quant.E4M3}
	for _, c := range []struct {
		name        string
		formats     []quant.Format
		count       int
		data        Data
		scale, clip float32
	}{
		{"one value", mixed[:1], 1, Normal(1), 1, 0},
		{"clipped", mixed[:1], 4, Varied(1), 1, 1},
		{"below the clip", mixed[1:], 4, Normal(1e-4), 0.25, 1},
		{"mixed", mixed, 7, Varied(1), 0.5, 2},
		{"many", mixed[:1], 41, Normal(1), 1, 1},
		{"zeros", mixed, 2, Cycle(0), 1, 1},
		{"NaN", mixed[:1], 3, Normal(1).With(nan, 1), 1, 0},
		{"NaN code", mixed[1:], 3, Normal(1).With(nan, 0.5), 1, 0},
		{"Inf", mixed[:1], 3, Normal(1).With(inf, 0), 1, 0},
		{"overflow", mixed[:1], 3, Normal(1e20), 1, 0},
	} {
		cases = append(cases, Case{"GradNorm/" + c.name, c.name == "mixed", func(s *Setup) {
			k := &backend.GradNorm{Scale: c.scale, Clip: c.clip}
			for i := range c.count {
				size := basicShapes[i%len(basicShapes)]
				k.Grads = append(k.Grads, s.Quantized(fmt.Sprint("Grad", i), stored(c.formats[i%len(c.formats)]), size.rows, size.cols, c.data))
			}
			s.Run(k).Within(s.control, Bound{Relative: 0x1p-18})
		}})
	}
	return cases
}

// level is the storage of an optimizer's state.
type level struct{ weight, grad, m, v quant.Format }

var (
	fullLevel   = level{}
	middleLevel = level{weight: quant.FP16, grad: quant.E4M3}
	lowLevel    = level{quant.FP16, quant.E4M3, quant.E4M3, quant.FP16}
)

// parameter is one kind of AdamTensor.
type parameter struct {
	name string
	level
	dense  bool // it has a BF16 copy
	copies outputs
}

var parameters = []parameter{
	{"fp32", fullLevel, false, outputs{}},
	{"fp32 bf16", fullLevel, true, outputs{}},
	{"fp32 e4m3", fullLevel, false, outputs{"e4m3", "e4m3"}},
	{"fp32 bf16 delayed", fullLevel, true, outputs{"delayed", "delayed"}},
	{"fp32 delayed-hadamard", fullLevel, false, outputs{"delayed-hadamard", "delayed"}},
	{"fp32 row", fullLevel, false, outputs{"row", "row"}},
	{"fp32 128x128", fullLevel, false, outputs{"128x128", "128x128"}},
	{"fp32 e2m1-row", fullLevel, false, outputs{rows: "e2m1-row"}},
	{"fp32 nvfp4", fullLevel, false, outputs{"nvfp4-16x16", "nvfp4-16x16"}},
	{"o1 bf16", middleLevel, true, outputs{}},
	{"o1 mx-up", middleLevel, false, outputs{"mx-up", "mx-up"}},
	{"o2", lowLevel, false, outputs{}},
	{"o2 e4m3", lowLevel, false, outputs{"e4m3", "e4m3"}},
	{"o2 bf16 ties-up", lowLevel, true, outputs{rows: "ties-up"}},
}

// declareState declares a part of tensor number i of a kernel.
func declareState(s *Setup, i int, name string, format quant.Format, size shape, data Data) backend.Packed {
	return s.Quantized(fmt.Sprint("Tensor", i, ".", name), stored(format), size.rows, size.cols, data)
}

func (p parameter) declareUpdate(s *Setup, i int, size shape) backend.WeightUpdate {
	prefix := fmt.Sprint("Tensor", i, ".")
	t := backend.WeightUpdate{
		Weight:    declareState(s, i, "Weight", p.weight, size, Varied(0.02)),
		RateScale: 1 + float32(i%2)/2, Decay: 0.1 * float32((i+1)%4), Stream: uint32(100 + i),
	}
	if p.dense {
		t.Dense = s.Output(prefix+"Dense", quant.BF16, size.rows, size.cols)
	}
	t.Rows, t.Cols = p.copies.targets(s, prefix, size)
	return t
}

// declare makes tensor number i of a kernel. Every third has moments of zero.
func (p parameter) declare(s *Setup, i int, size shape) backend.AdamTensor {
	moment := Normal(0.01 * float64((i+1)%3))
	return backend.AdamTensor{
		WeightUpdate: p.declareUpdate(s, i, size), Grad: declareState(s, i, "Grad", p.grad, size, Varied(0.01).With(0, 0.5)),
		M: declareState(s, i, "M", p.m, size, moment), V: declareState(s, i, "V", p.v, size, moment.Map(func(x float32) float32 { return x * x })),
	}
}

// adamControl is the Control of a step, counted from 1.
func adamControl(k *backend.AdamW, step int) backend.Control {
	return backend.Control{
		Draw: uint32(step), Rate: 3e-3, GradFactor: 0.7,
		Correct1: float32(1 / (1 - math.Pow(float64(k.Beta1), float64(step)))),
		Correct2: float32(1 / math.Sqrt(1-math.Pow(float64(k.Beta2), float64(step)))),
	}
}

func newAdamW() *backend.AdamW {
	return &backend.AdamW{Beta1: 0.9, Beta2: 0.95, Epsilon: 1e-8, Seed: seed}
}

// threeSteps takes a step of a kernel, skips one and takes another.
func threeSteps(s *Setup, k backend.Kernel) {
	for i := range 3 {
		control := adamControl(newAdamW(), i+1)
		control.NonFinite = uint32(i % 2)
		s.SetControl(control)
		s.Run(k)
	}
}

// updateCases try a kernel that updates weights, which declare makes with a tensor of each kind in each shape.
func updateCases(kernel string, declare func(*Setup, []parameter, []shape) backend.Kernel) (cases []Case) {
	add := func(name string, short bool, kinds []parameter, shapes ...shape) {
		cases = append(cases, Case{kernel + "/" + name, short, func(s *Setup) { threeSteps(s, declare(s, kinds, shapes)) }})
	}
	for i, p := range parameters {
		add(p.name+"/ragged", p.copies.rows == "e4m3", parameters[i:i+1], ragged, shape{1, 1}, small)
		add(p.name+"/aligned", false, parameters[i:i+1], shape{128, 256}, shape{1, 128})
	}
	add("mixed", false, parameters, small, shape{32, 128}, shape{1, 131})
	return cases
}

func adamCases() []Case {
	return updateCases("AdamW", func(s *Setup, kinds []parameter, shapes []shape) backend.Kernel {
		k := newAdamW()
		for _, size := range shapes {
			for _, p := range kinds {
				k.Tensors = append(k.Tensors, p.declare(s, len(k.Tensors), size))
			}
		}
		return k
	})
}
