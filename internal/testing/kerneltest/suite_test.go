package kerneltest

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/reference"
	"github.com/octocoral-ml/octocoral/quant"
)

var capable = backend.Info{FP8: true, ScaledFP8: true, BF16: true}

// faulty is the reference with a fault that strikes after each kernel.
type faulty struct {
	reference.Engine
	fault func(backend.Kernel, *backend.Control)
}

type faultyProgram func()

func (p faultyProgram) Run() error { p(); return nil }
func (faultyProgram) Close()       {}

func (e faulty) Compile(kernels []backend.Kernel, options backend.Options) (backend.Program, error) {
	control := &backend.Elements[backend.Control](options.Control)[0]
	return faultyProgram(func() {
		for _, k := range kernels {
			reference.Run(k, control)
			e.fault(k, control)
		}
	}), nil
}

func TestCheckNamesEachFault(t *testing.T) {
	c := Case{Name: "Cast/faults", Build: func(s *Setup) {
		k := &backend.Cast{
			Source: identity(s, quant.FP32, small, Cycle(1, 2)), Rows: s.Target("Rows", scheme("e2m1"), small.rows, small.cols),
			Dense: s.Output("Dense", quant.FP32, small.rows, small.cols),
		}
		s.Run(k).Within(k.Dense, Bound{Absolute: 0.5})
	}}
	var runs float32
	for message, fault := range map[string]func(*backend.Cast, *backend.Control){
		"Dense[1, 1] is 3 (0x40400000), want 1": func(k *backend.Cast, _ *backend.Control) { backend.Elements[float32](k.Dense)[18] = 3 },
		"Dense[0, 0] is NaN":                    func(k *backend.Cast, _ *backend.Control) { backend.Elements[float32](k.Dense)[0] = nan },
		"Rows.Codes[0, 17]":                     func(k *backend.Cast, _ *backend.Control) { backend.Elements[byte](k.Rows.Codes)[8] |= 0x10 },
		"X[0, 2]":                               func(k *backend.Cast, _ *backend.Control) { backend.Elements[uint32](k.Source.First())[2]++ },
		"Dense: byte -1 was overwritten":        func(k *backend.Cast, _ *backend.Control) { k.Dense.Buffer.Host[guard-1] = 0 },
		"Control[0, 0]":                         func(_ *backend.Cast, control *backend.Control) { control.NonFinite = 1 },
		"Dense: run 2 gave other bits": func(k *backend.Cast, _ *backend.Control) {
			runs++
			backend.Elements[float32](k.Dense)[0] += runs / 100
		},
	} {
		engine := faulty{fault: func(k backend.Kernel, control *backend.Control) { fault(k.(*backend.Cast), control) }}
		require.ErrorContains(t, c.Check(engine), message)
	}
	assert.NoError(t, c.Check(faulty{fault: func(k backend.Kernel, _ *backend.Control) {
		backend.Elements[float32](k.(*backend.Cast).Dense)[0] += 0.25
	}}))
}

// No bound may be so wide that a result 4% off passes.
func TestBoundsCatchAWrongScale(t *testing.T) {
	offByScale := faulty{fault: func(kernel backend.Kernel, _ *backend.Control) {
		out := inexactOutput(kernel)
		values := Values(out)
		for i := range values {
			values[i] *= 1.04
		}
		must(backend.WriteFloats(reference.Engine{}, out, values))
	}}
	for _, c := range Cases(capable) {
		if !c.Short || !inexactOutput(c.declare().stages[0].kernels[0]).Present() {
			continue
		}
		t.Run(c.Name, func(t *testing.T) {
			t.Parallel()
			assert.ErrorContains(t, c.Check(offByScale), "differ")
		})
	}
}

func inexactOutput(kernel backend.Kernel) backend.Tensor {
	switch k := kernel.(type) {
	case *backend.MatMul:
		return k.Out
	case *backend.Attention:
		return k.Out
	case *backend.AttentionBackward:
		return k.DV.Tensor
	case *backend.NormBackward:
		return k.DX
	case *backend.CrossEntropy:
		return k.Logits
	case *backend.Estimate:
		return k.Out.Tensor
	default:
		return backend.Tensor{}
	}
}

func TestSuiteIsWellFormed(t *testing.T) {
	for name, spec := range schemes {
		require.NoError(t, spec.Validate(), name)
	}
	names, short := map[string]bool{}, map[string]bool{}
	for _, c := range Cases(capable) {
		require.False(t, names[c.Name], "two cases are named %s", c.Name)
		names[c.Name] = true
		if c.Short {
			for _, k := range c.declare().stages[0].kernels {
				short[fmt.Sprintf("%T", k)] = true
			}
		}
	}
	for _, k := range Kernels(capable) {
		require.True(t, short[fmt.Sprintf("%T", k)], "no short case runs %T", k)
		Walk(k, func(tensor *backend.Tensor) { require.Nil(t, tensor.Buffer.Host) })
	}
}
