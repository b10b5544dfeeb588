package cuda

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/internal/roofline"
	"github.com/octocoral-ml/octocoral/internal/testing/kerneltest"
	"github.com/octocoral-ml/octocoral/quant"
)

// large makes matrices of 2^27 elements, which are far beyond L2 even in FP8.
type large struct {
	*testing.B
	engine backend.Engine
}

const largeRows, largeCols = 16384, 8192

// packed returns a matrix that repeats a few rows of random magnitudes up to about size.
func (l large) packed(spec quant.Spec, size float64) backend.Packed {
	const repeat = 64
	p := backend.NewPacked(spec, largeRows, largeCols)
	l.place(&p)
	values, random := make([]float32, repeat*largeCols), rand.New(rand.NewPCG(1, 2))
	for i := range values {
		values[i] = float32(size * random.Float64())
	}
	rows := numeric.Quantize(values, repeat, largeCols, spec, numeric.State{})
	if spec == (quant.Spec{Format: quant.FP16}) { // an addend, which has no scale
		for i, value := range values {
			numeric.PutCode(rows.Codes, 16, i, quant.FP16.Encode(value))
		}
	}
	for first := 0; first < largeRows; first += repeat {
		require.NoError(l, l.engine.Write(p.Codes.Slice(first, repeat), rows.Codes))
	}
	if p.Scale.Present() {
		require.NoError(l, backend.WriteFloats(l.engine, p.Scale, []float32{rows.Scale, rows.Amax}))
	}
	return p
}

func (l large) dense(format quant.Format) backend.Tensor {
	return l.packed(quant.Spec{Format: format}, 1).Codes
}

func (l large) place(root any) {
	kerneltest.Walk(root, func(t *backend.Tensor) {
		if buffer := t.Buffer; buffer.Address == 0 {
			require.NoError(l, l.engine.Alloc(buffer))
			l.Cleanup(func() { l.engine.Free(buffer) })
		}
	})
}

func (l large) targets(spec quant.Spec) (rows, cols backend.Target) {
	rows.Packed, cols.Packed = backend.NewPacked(spec, largeRows, largeCols), backend.NewPacked(spec, largeCols, largeRows)
	if spec.History.Length > 0 {
		history := numeric.NewHistory(spec)
		rows.History, rows.Observe = backend.NewTensor(quant.FP32, 1, len(history)), true
		cols.History, cols.Observe = rows.History, true
		l.place(&rows.History)
		require.NoError(l, backend.WriteFloats(l.engine, rows.History, history))
	}
	return rows, cols
}

func (l large) measure(kernel backend.Kernel) {
	const repeats = 8
	control := backend.NewControl()
	l.place(kernel)
	l.place(&control)
	state := backend.Bytes([]backend.Control{{Rate: 1e-4, Correct1: 1, Correct2: 1, GradFactor: 1}})
	require.NoError(l, l.engine.Write(control, state))
	program, err := l.engine.Compile([]backend.Kernel{kernel}, backend.Options{Control: control, Capture: true})
	require.NoError(l, err)
	defer program.Close()
	run := func() {
		for range repeats {
			require.NoError(l, program.Run())
		}
		require.NoError(l, l.engine.Read(state, control))
	}
	run()
	var times []time.Duration
	for l.Loop() {
		start := time.Now()
		run()
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	each := float64(times[len(times)/2].Nanoseconds()) / repeats
	l.ReportMetric(each, "ns/op")
	l.ReportMetric(float64(roofline.Bytes(kernel))/each, "GB/s")
}

// BenchmarkBandwidth times the kernels that memory should limit, counting the
// passes that each must make. It reports medians.
func BenchmarkBandwidth(b *testing.B) {
	engine := gpuEngine(b)
	run := func(name string, kernel func(large) backend.Kernel) {
		b.Run(name, func(b *testing.B) { l := (large{b, engine}); l.measure(kernel(l)) })
	}
	fp32, current := quant.Spec{}, quant.Spec{Format: quant.E4M3}
	e4m3, fp16 := quant.Spec{Format: quant.E4M3, Scale: quant.ScalePowerOfTwo}, quant.Spec{Format: quant.FP16, Scale: quant.ScalePowerOfTwo}
	run("copy", func(l large) backend.Kernel {
		return &backend.Cast{Source: backend.Read(l.dense(quant.BF16)), Dense: backend.NewTensor(quant.BF16, largeRows, largeCols)}
	})
	for _, c := range []struct {
		name string
		spec quant.Spec
	}{
		{"current", current},
		{"delayed", quant.Spec{Format: quant.E4M3, History: quant.History{Length: 16}}},
		{"rowwise", quant.Spec{Format: quant.E4M3, Scale: quant.ScalePowerOfTwo, Block: quant.Block{Rows: 1}}},
		{"blockwise", quant.Spec{Format: quant.E4M3, Scale: quant.ScalePowerOfTwo, Block: quant.Block{Rows: 1, Cols: 128}}},
	} {
		run("cast/"+c.name, func(l large) backend.Kernel {
			k := &backend.Cast{Source: backend.Read(l.dense(quant.BF16))}
			k.Rows, k.Cols = l.targets(c.spec)
			return k
		})
	}
	for _, format := range []quant.Format{quant.FP32, quant.FP16, quant.BF16} {
		run("add/"+format.String(), func(l large) backend.Kernel { return &backend.AddFP8{Sum: l.packed(e4m3, 1), Addend: l.dense(format)} })
	}
	for i, level := range [][4]quant.Spec{{fp32, fp32, fp32, fp32}, {fp16, e4m3, fp32, fp32}, {fp16, e4m3, e4m3, fp16}} {
		run("adamw/"+[]string{"fp32", "o1", "o2"}[i], func(l large) backend.Kernel {
			t := backend.AdamTensor{
				WeightUpdate: backend.WeightUpdate{Weight: l.packed(level[0], 0.1), RateScale: 1, Decay: 0.1},
				Grad:         l.packed(level[1], 1e-4), M: l.packed(level[2], 1e-4), V: l.packed(level[3], 1e-8),
			}
			t.Rows, t.Cols = l.targets(current)
			return &backend.AdamW{Tensors: []backend.AdamTensor{t}, Beta1: 0.9, Beta2: 0.95, Epsilon: 1e-8}
		})
	}
}
