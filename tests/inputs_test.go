package tests

import (
	"cmp"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

func TestEmptyBatch(t *testing.T) {
	onDevices(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			linear, solver := e.linear("layer", r), e.adamW(optim.AdamWOptions{})
			l := e.usual(linear)
			l.useVM(autograd.VMOptions{Solver: solver}).run()
			before := e.saved(solver, linear.Params())
			x := gorgonia.NewMatrix(gorgonia.NewGraph(), tensor.Float32, gorgonia.WithShape(0, side))
			e.refused(failure(linear.Forward(x)), "layer: the input has the empty shape (0, 16)")
			empty := tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(0, side))
			e.refused(gorgonia.Let(l.x, empty), "(0, 16)")
			e.refused(failure(e.freeze(linear).Apply(e.Context(), empty)), "at least one row")
			assert.Equal(e, before, e.saved(solver, linear.Params()), "weights, moments and scales")
		})
	})
}

func TestZeros(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			linear, bias, zeros := e.linear("layer", r), normal(3, side), filled(0, rows*side)
			require.NoError(e, linear.Bias.Write(bias))
			l := e.usual(linear)
			x, dy := valueOf(l.x), valueOf(l.dy)
			l.useVM(autograd.VMOptions{})
			run := func(x, dy []float32) {
				l.let(l.x, x)
				l.let(l.dy, dy)
				l.run()
				for _, values := range [][]float32{valueOf(l.y), gradOf(l.x), gradOf(linear.Weight)} {
					require.True(e, numeric.AllFinite(values), "%v", values)
				}
			}
			yIsBias := func(what string, first, count int) {
				for row := range count {
					e.same(what, bias, valueOf(l.y)[(first+row)*side:][:side])
				}
			}
			run(zeros, dy)
			yIsBias("y of x = 0", 0, rows)
			e.same("dW of x = 0", filled(0, side*side), gradOf(linear.Weight))

			run(x, zeros)
			e.same("dx of dy = 0", zeros, gradOf(l.x))
			e.same("dW of dy = 0", filled(0, side*side), gradOf(linear.Weight))

			clear(x[2*side:][:side])
			run(x, dy)
			yIsBias("y of a zero row", 2, 1)

			require.NoError(e, linear.Weight.Write(filled(0, side*side)))
			run(x, dy)
			yIsBias("y of W = 0", 0, rows)
			e.same("dx of W = 0", zeros, gradOf(l.x))
			assert.Greater(e, numeric.Amax(gradOf(linear.Weight)), float32(0.1), "dW of W = 0")
		})
	})
}

// reaching returns normal draws, scaled to an amax.
func reaching(amax float64, seed uint64, count int) []float32 {
	values := normal(seed, count)
	factor := amax / float64(numeric.Amax(values))
	return mapped(values, func(x float32) float32 { return float32(float64(x) * factor) })
}

func TestExtremeMagnitudes(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			const top = 3e38
			// In each case, the exact products are finite.
			for _, amax := range [][3]float64{{top, 1e-30, 1e-30}, {1e-44, top, 1e-6}, {1e-38, 1e-38, top / 32}, {1e-44, 1e-44, 1e-44}} {
				linear := e.linear("layer", r)
				require.NoError(e, linear.Weight.Write(reaching(amax[1], 3, side*side)))
				l := e.apply(linear, quant.FP32, dense(reaching(amax[0], 1, rows*side), rows, side), reaching(amax[2], 2, rows*side))
				l.useVM(autograd.VMOptions{})
				for pass := range 2 {
					l.run()
					for name, values := range l.results(map[string]*autograd.Param{"dweight": linear.Weight, "dbias": linear.Bias}) {
						assert.True(e, numeric.AllFinite(values), "pass %d with x, W and dy up to %v: %s is %v", pass, amax, name, values[:side])
					}
				}
			}
		})
		for _, scheme := range recipe.Schemes() {
			e.run("scales of "+scheme, func(e *env) {
				for _, amax := range []float64{math.MaxFloat32, 1e-38, 1e-44, 0} {
					q, values := e.roundTrip(dense(reaching(amax, 1, rows*side), rows, side), must(recipe.Scheme(scheme)))
					assert.True(e, numeric.AllFinite(values), "values up to %v", amax)
					assert.True(e, numeric.AllFinite(append(q.BlockScales, q.Scale)), "amax %v: scales %v and %v", amax, q.BlockScales, q.Scale)
				}
			})
		}
	})
}

func TestViews(t *testing.T) {
	slice := func(of *tensor.Dense, cuts ...tensor.Slice) *tensor.Dense {
		return must(of.Slice(cuts...)).(*tensor.Dense)
	}
	views := map[string]func(*tensor.Dense) *tensor.Dense{
		"columns":           func(d *tensor.Dense) *tensor.Dense { return slice(d, nil, gorgonia.S(1, 4)) },
		"rows":              func(d *tensor.Dense) *tensor.Dense { return slice(d, gorgonia.S(1, 3)) },
		"one column":        func(d *tensor.Dense) *tensor.Dense { return slice(d, nil, gorgonia.S(2)) },
		"one row":           func(d *tensor.Dense) *tensor.Dense { return slice(d, gorgonia.S(2)) },
		"every other":       func(d *tensor.Dense) *tensor.Dense { return slice(d, gorgonia.S(0, 4, 2), gorgonia.S(0, 6, 2)) },
		"transpose":         func(d *tensor.Dense) *tensor.Dense { return must(d, d.T()) },
		"transposed column": func(d *tensor.Dense) *tensor.Dense { return must(d, cmp.Or(d.Reshape(24, 1), d.T())) },
		"column-major": func(d *tensor.Dense) *tensor.Dense {
			return tensor.New(tensor.WithShape(4, 6), tensor.AsFortran(d.Data()))
		},
		"1x1": func(*tensor.Dense) *tensor.Dense { return dense([]float32{3}, 1, 1) },
	}
	onDevices(t, func(e *env) {
		for name, view := range views {
			e.run(name, func(e *env) {
				e.eachMachine(func(e *env, start func(*graph) *graph) { e.checkView(view(dense(normal(1, 24), 4, 6)), start) })
			})
		}
		e.run("float64", func(e *env) {
			x := dense([]float64{1, 2}, 1, 2)
			require.ErrorContains(e, failure(autograd.GELU(e.graph().input("x", x))), "float64, but must be float32")
			require.ErrorContains(e, failure(autograd.Upload(e.device, x, quant.FP32)), "float64, want float32")
			require.ErrorContains(e, failure(autograd.NewParam(e.device, "p", x)), "float64, want float32")
		})
	})
}

func (e *env) checkView(view *tensor.Dense, start func(*graph) *graph) {
	shape := view.Shape().Clone()
	elements := func() (all []float32) {
		for i := range shape.TotalSize() {
			all = append(all, must(view.At(must(tensor.Itol(i, shape, shape.CalcStrides()))...)).(float32))
		}
		return all
	}
	want := elements()
	e.same("upload", want, floats(must(autograd.Upload(e.device, view, quant.FP32))))
	e.same("parameter", want, must(must(autograd.NewParam(e.device, "view", view)).Read()))
	var results [2]map[string][]float32
	for i, x := range []*tensor.Dense{dense(want, shape...), view} {
		cols := shape[len(shape)-1]
		linear := must(nn.NewLinear(cols, 2, e.options("layer", parse("fp8"))))
		l := e.apply(linear, quant.FP32, x, normal(2, len(want)/cols*2))
		start(l.graph).run()
		results[i] = l.results(map[string]*autograd.Param{"dweight": linear.Weight})
	}
	assert.Equal(e, results[0], results[1], "shape %v", shape)
	e.same("the view afterwards", want, elements())
}

// Beyond 2³¹ elements, in a hidden layer and in the logits, the last row must get
// the gradient that it gets in a batch of two.
func TestLargeIndices(t *testing.T) {
	skipUnlessLong(t)
	const many, wide = 1 << 16, 1<<15 + 128
	on(t, func(e *env) {
		lastGradient := func(count int) []float32 {
			r, g := parse("fp8"), e.graph()
			values, targets := append(slices.Repeat(normal(1, side), count-1), normal(2, side)...), make([]int32, count)
			targets[count-1] = wide - 1
			x := g.input("x", dense(values, count, side))
			hidden := sequence{must(nn.NewLinear(side, wide, e.options("up", r))), must(nn.NewLinear(wide, side, e.options("down", r)))}
			y := must(hidden.Forward(must(autograd.ToDevice(x, e.device, quant.BF16))))
			loss := must(must(nn.NewEmbedding(wide, side, e.options("head", r))).Loss(y, g.input("targets", dense(targets, count))))
			must(gorgonia.Grad(loss, append(g.nodes(hidden.Params()...), x)...))
			defer g.useVM(autograd.VMOptions{}).close()
			g.run()
			return times(float32(count), gradOf(x)[(count-1)*side:])
		}
		// Sums in another order may move values by an E5M2 step; another row would be off by over 1.
		assert.Less(e, relativeError(lastGradient(2), lastGradient(many)), 0.25)
	}, onCPU, onGPU)
}
