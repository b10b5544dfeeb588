package tests

import (
	"context"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

type freezer interface {
	forwarder
	Freeze() (*autograd.Frozen, error)
}

func (e *env) freeze(l freezer) *autograd.Frozen {
	f := must(l.Freeze())
	e.Cleanup(func() { assert.NoError(e, f.Close()) })
	return f
}

// batch returns seeded rows of the usual width.
func batch(count int) *tensor.Dense { return dense(normal(uint64(count), count*side), count, side) }

// forwardOf runs l on x in a graph of its own.
func (e *env) forwardOf(l forwarder, x *tensor.Dense) []float32 {
	g := e.graph()
	y := must(l.Forward(g.input("x", x)))
	defer g.useVM(autograd.VMOptions{}).close()
	g.run()
	return valueOf(y)
}

func (e *env) checkFrozen(l freezer) {
	inputs := []*tensor.Dense{batch(rows), batch(1), dense(normal(1, 6*side), 2, 3, side), batch(rows)}
	train := e.usual(l)
	train.useVM(autograd.VMOptions{Solver: e.adamW(optim.AdamWOptions{Rate: 0.05})})
	for _, when := range []string{"untrained", "trained"} {
		var want [][]float32
		for _, x := range inputs {
			want = append(want, e.forwardOf(l, x))
		}
		f := e.freeze(l)
		train.run() // which must not reach the frozen weights or scales
		train.run()
		for i, x := range inputs {
			y := must(f.Apply(e.Context(), x))
			assert.Equal(e, x.Shape(), y.Shape())
			e.same(fmt.Sprint(when, ", shape ", x.Shape()), want[i], floats(y))
		}
	}
}

func TestFrozenEqualsTheGraph(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) { e.checkFrozen(e.linear("layer", r)) })
		e.withStochasticWeights("nvfp4", func(e *env, r quant.Recipe) { e.checkFrozen(e.linear("layer", r)) })
		e.run("with norms", func(e *env) {
			e.eachRecipe(func(e *env, r quant.Recipe) {
				e.checkFrozen(must(nn.NewLayerNormLinear(side, side, e.options("layer", r))))
				e.checkFrozen(must(nn.NewLayerNormMLP(side, 2*side, e.options("mlp", r))))
			}, "fp8-delayed", "fp4")
		})
		e.run("a chain in BF16", func(e *env) {
			l := e.apply(sequence{e.linear("first", parse("fp8")), e.linear("second", parse("fp4"))}, quant.BF16, batch(rows), normal(2, rows*side))
			f := must(autograd.Freeze(l.x, l.y))
			l.useTape().run()
			e.same("y", valueOf(l.y), floats(must(f.Apply(e.Context(), batch(rows)))))
			require.NoError(e, f.Close())
		})
	})
}

func TestFrozenMemory(t *testing.T) {
	onLowerings(t, func(e *env) {
		for name, bits := range map[string]int64{"bf16": 16, "fp8": 8, "fp8-delayed": 8, "fp4": 4, "nvfp4": 4} {
			e.run(name, func(e *env) {
				f := e.freeze(e.linear("layer", parse(name)))
				apply := func(count int) backend.Kernel {
					return e.watch(func() { must(f.Apply(e.Context(), batch(count))) })[0]
				}
				first := apply(20)
				largest := e.device.Memory()
				assert.Equal(e, [2]int64{4 * side, side * side * bits / 8}, [2]int64{largest.Weights, largest.Copies}, "the bias, and the packed weight")
				evicted := apply(1)
				for count := 2; count < 20; count++ {
					apply(count)
					assert.Same(e, first, apply(20), "a size in use stays compiled")
				}
				assert.NotSame(e, evicted, apply(1))
				const eachProgram = 20*side*4 + 32 // its input and its control block
				assert.LessOrEqual(e, e.device.Memory().Activations, largest.Activations+7*eachProgram)
				require.NoError(e, f.Close())
				assert.Zero(e, e.spy.bytes.Load())
			})
		}
	})
}

// More sizes than stay compiled are in use at once, while the layer itself trains.
func TestFrozenInGoroutines(t *testing.T) {
	const goroutines, sizes = 8, 12
	onDevices(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			mlp := must(nn.NewLayerNormMLP(side, 2*side, e.options("mlp", r)))
			var inputs [sizes]*tensor.Dense
			var want [sizes][]float32
			for i := range sizes {
				inputs[i] = batch(i + 1)
				want[i] = e.forwardOf(mlp, inputs[i])
			}
			f, train := e.freeze(mlp), e.usual(mlp)
			train.useVM(autograd.VMOptions{Solver: e.adamW(optim.AdamWOptions{Rate: 0.05})})
			e.together(goroutines, func(t *testing.T, number int) {
				for call := range 2 * sizes {
					if number == 0 {
						require.NoError(t, train.try())
					}
					i := (number + 5*call) % sizes
					y, err := f.Apply(t.Context(), inputs[i])
					require.NoError(t, err)
					assert.Equal(t, want[i], floats(y), "%d rows", i+1)
				}
			})
		}, "fp8-delayed", "fp4")
	})
}

func TestFrozenRefusals(t *testing.T) {
	onDevices(t, func(e *env) {
		linear := e.linear("layer", parse("fp4"))
		f := e.freeze(linear)
		want := floats(must(f.Apply(e.Context(), batch(rows))))
		for message, x := range map[string]*tensor.Dense{
			"is nil": nil, "shape ()": new(tensor.Dense),
			"must be (..., 16)": dense(normal(1, 17), 1, 17), "want float32": dense(make([]float64, side), 1, side),
		} {
			e.refused(failure(f.Apply(e.Context(), x)), message)
		}
		ended, cancel := context.WithCancel(e.Context())
		cancel()
		require.ErrorIs(e, failure(f.Apply(ended, batch(rows))), context.Canceled)
		spoiled := must(f.Apply(e.Context(), dense(with(normal(1, rows*side), 3, inf), rows, side)))
		assert.False(e, numeric.AllFinite(floats(spoiled)))
		e.same("y after the refusals", want, floats(must(f.Apply(e.Context(), batch(rows)))))
		require.NoError(e, f.Close())
		e.refused(failure(f.Apply(e.Context(), batch(rows))), "closed")

		l := e.evaluate(linear)
		for message, y := range map[string]*gorgonia.Node{
			"output is nil": nil, "another node": l.x, "gorgonia.Sparsemax: it cannot run": must(gorgonia.Sparsemax(l.y)),
			"not computed from the input": must(linear.Forward(l.input("other", batch(2)))),
			"unset has no value":          add(l.y, gorgonia.NewScalar(l.ExprGraph, tensor.Float32, gorgonia.WithName("unset"))),
			"another device":              must(must(nn.NewLinear(side, 2, nn.Options{})).Forward(l.y)),
		} {
			e.refused(failure(autograd.Freeze(l.x, y)), message)
		}
		require.NoError(e, linear.Weight.Write(filled(nan, side*side)))
		e.refused(failure(linear.Freeze()), "layer.weight holds a NaN")
		assert.Zero(e, e.spy.bytes.Load())
	})
}

// wideLayer returns a frozen layer whose weight is far larger than a few rows of activations.
func wideLayer(t testing.TB, device *autograd.Device, name string, width int) *autograd.Frozen {
	f := must(must(nn.NewLinear(width, width, nn.Options{Device: device, Recipe: must(recipe.Named(name))})).Freeze())
	t.Cleanup(func() { assert.NoError(t, f.Close()) })
	return f
}

func TestFewRowsNeverWidenAFrozenWeight(t *testing.T) {
	const width = 512
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2)) // each thread has some workspace
	for _, name := range recipe.Names() {
		device := must(autograd.Open("cpu"))
		must(wideLayer(t, device, name, width).Apply(t.Context(), dense(normal(1, 2*width), 2, width)))
		held := device.Memory()
		assert.Less(t, held.Activations+held.Workspace, int64(width*width), name)
	}
}

// BenchmarkFrozenRow takes one row through a layer that no cache holds.
func BenchmarkFrozenRow(b *testing.B) {
	const width = 8192
	for _, name := range []string{"fp32", "bf16", "fp8", "fp8-blockwise", "nvfp4"} {
		b.Run(name, func(b *testing.B) {
			f, x := wideLayer(b, nil, name, width), dense(normal(1, width), 1, width)
			for b.Loop() {
				must(f.Apply(b.Context(), x))
			}
		})
	}
}
