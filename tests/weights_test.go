package tests

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
)

// halver starts l's machine, and returns what takes its weight from 2I to I.
type halver func(e *env, l layer, w *autograd.Param) func()

// byDecay has a solver halve the weight by decay alone, which needs no gradient.
func byDecay(l layer, step func() error) func() {
	return func() {
		dy := valueOf(l.dy)
		l.let(l.dy, times(0, dy))
		l.run()
		require.NoError(l.e, step())
		l.let(l.dy, dy)
	}
}

func halvers() map[string]halver {
	decay := optim.AdamWOptions{Rate: 1, WeightDecay: 0.5}
	all := map[string]halver{
		"stock solver on the tape": func(_ *env, l layer, w *autograd.Param) func() {
			l.useTape(gorgonia.BindDualValues(l.nodes(w)...))
			solver := gorgonia.NewVanillaSolver(gorgonia.WithLearnRate(1), gorgonia.WithL2Reg(0.5))
			return byDecay(l, func() error {
				must(w.Grad()).(interface{ Zero() }).Zero() // dual values add up over runs
				return solver.Step([]gorgonia.ValueGrad{l.nodes(w)[0]})
			})
		},
		"our solver in a second machine": func(e *env, l layer, w *autograd.Param) func() {
			l.useVM(autograd.VMOptions{})
			trainer := e.usual(&nn.Linear{Weight: w})
			trainer.useVM(autograd.VMOptions{Solver: e.adamW(decay)})
			return byDecay(trainer, func() error { return nil })
		},
	}
	for machine, start := range map[string]func(*graph){"vm": func(g *graph) { g.useVM(autograd.VMOptions{}) }, "tape": func(g *graph) { g.useTape() }} {
		for way, halve := range map[string]halver{
			"Let": func(_ *env, l layer, w *autograd.Param) func() {
				return func() { l.let(l.nodes(w)[0], identity(side)) }
			},
			"Let in another graph": func(e *env, _ layer, w *autograd.Param) func() {
				other := e.graph()
				e.Cleanup(other.close) // which keeps the graph alive
				return func() { other.let(other.nodes(w)[0], identity(side)) }
			},
			"Write": func(e *env, _ layer, w *autograd.Param) func() {
				return func() { require.NoError(e, w.Write(identity(side))) }
			},
			"a load": func(e *env, _ layer, w *autograd.Param) func() {
				path := e.save(e.adamW(optim.AdamWOptions{}), []*autograd.Param{e.param(w.Name(), identity(side), side, side)})
				return func() { require.NoError(e, restore(path, e.adamW(optim.AdamWOptions{}), []*autograd.Param{w})) }
			},
			"Step": func(e *env, l layer, w *autograd.Param) func() {
				return byDecay(l, func() error { return e.adamW(decay).Step([]gorgonia.ValueGrad{w}) })
			},
		} {
			all[way+" on the "+machine] = func(e *env, l layer, w *autograd.Param) func() {
				start(l.graph)
				return halve(e, l, w)
			}
		}
	}
	return all
}

// The weight halves rather than doubles, as a delayed scale would clip it for a
// step. x and dy are ±1, which every recipe keeps up to a rounding to BF16.
func TestStaleWeightCopy(t *testing.T) {
	signs := func(seed uint64) []float32 {
		return mapped(normal(seed, rows*side), func(x float32) float32 { return float32(math.Copysign(1, float64(x))) })
	}
	x, dy := signs(1), signs(2)
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			r.InputGrad.A.Spec.Rounding = quant.RoundNearestEven
			r.InputGrad.A.Spec.History.FirstExponent = 0 // dy is far larger than a mean loss's
			for _, spec := range []*quant.Spec{&r.Forward.A.Spec, &r.Forward.B.Spec, &r.InputGrad.A.Spec, &r.InputGrad.B.Spec} {
				spec.Hadamard, spec.RandomSigns = false, false // rotated, ±1 would be rounded
			}
			start := func() (layer, *autograd.Param) {
				w := e.param("weight", times(2, identity(side)), side, side)
				return e.apply(&nn.Linear{Weight: w, Recipe: r}, quant.FP32, dense(x, rows, side), dy), w
			}
			scales := func(l layer, what string, factor float32) {
				l.run()
				e.near(what+": y", times(factor, x), valueOf(l.y), 0x1p-6)
				e.near(what+": dx", times(factor, dy), gradOf(l.x), 0x1p-6)
			}
			for way, prepare := range halvers() {
				l, w := start()
				halve := prepare(e, l, w)
				scales(l, "before "+way, 2)
				halve()
				scales(l, "after "+way, 1)
			}
			l, _ := start()
			l.useVM(autograd.VMOptions{Solver: e.adamW(optim.AdamWOptions{Rate: 1, WeightDecay: 0.5})})
			byDecay(l, func() error { return nil })()
			scales(l, "after the machine's own step", 1)
		})
	})
}

func TestWeightIsCastOnceAStep(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			l := e.usual(e.linear("layer", r))
			l.useVM(autograd.VMOptions{Solver: e.adamW(optim.AdamWOptions{}), MicroBatches: 4})
			step := func() []backend.Kernel { return e.watch(func() { l.run(); l.run(); l.run(); l.run() }) }
			step()
			kernels, casts := step(), 0
			update := only[*backend.AdamW](kernels)[0].Tensors[1]
			require.Equal(e, side, update.Weight.Codes.Rows)
			if update.Dense.Present() || update.Rows.Present() {
				casts++
			}
			for _, k := range only[*backend.Cast](kernels) {
				if k.Source.Inputs[0].Tensor == update.Weight.Codes {
					casts++
				}
			}
			if r.Forward.B.Spec.Format == quant.FP32 {
				assert.Zero(e, casts)
			} else {
				assert.Equal(e, 1, casts)
			}
		})
	})
}

func TestAccumulation(t *testing.T) {
	amaxes := []float64{100, 1, 1, 1}
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			// Muting dy in the other micro-batches leaves one's share, with the same random bits.
			step := func(heard func(micro int) bool) (dw, db []float32, kernels []backend.Kernel) {
				linear := e.linear("layer", r)
				l := e.usual(linear)
				l.useVM(autograd.VMOptions{MicroBatches: len(amaxes)})
				for micro, amax := range amaxes {
					l.let(l.x, reaching(amax, uint64(micro), rows*side))
					if l.let(l.dy, normal(uint64(10+micro), rows*side)); !heard(micro) {
						l.let(l.dy, filled(0, rows*side))
					}
					kernels = e.watch(l.run)
				}
				return gradOf(linear.Weight), gradOf(linear.Bias), kernels
			}
			var dws, dbs [][]float32
			for only := range amaxes {
				dw, db, _ := step(func(micro int) bool { return micro == only })
				dws, dbs = append(dws, dw), append(dbs, db)
			}
			dw, db, last := step(func(int) bool { return true })
			e.nearSum("dW", dw, dws...)
			e.nearSum("dbias", db, dbs...)
			if spec := r.Forward.A.Spec; spec.History.Length > 0 {
				history := numeric.History(must(backend.ReadFloats(e.spy, only[*backend.UpdateHistories](last)[0].States[0].History)))
				assert.InDelta(e, 4.24, history.Scale(), 0.2401, "448/100, or the power of two below")
			}
		})
	})
}

func TestFrozenLayers(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			for held, products := range []int{3, 4} { // two forward and one dW, with the second's dX if it is frozen
				layers := sequence{e.linear("first", r), e.linear("second", r)}
				fixed, trained := layers[held].Params(), layers[1-held].Params()
				l, before := e.evaluate(layers), [][]float32{weightsOf(fixed), weightsOf(trained)}
				l.seed(l.y, normal(2, rows*side), l.nodes(trained...)...)
				solver := e.adamW(optim.AdamWOptions{WeightDecay: 0.1})
				l.useVM(autograd.VMOptions{Solver: solver})
				assert.Len(e, only[*backend.MatMul](e.watch(l.run)), products, "layer %d frozen", held)
				e.same("frozen weights", before[0], weightsOf(fixed))
				assert.NotEqual(e, before[1], weightsOf(trained))
				require.ErrorContains(e, failure(fixed[0].Grad()), "has no gradient")
				bytes, memory := int64(4*len(before[1])), e.device.Memory()
				assert.Equal(e, [2]int64{bytes, 2 * bytes}, [2]int64{memory.Gradients, memory.Moments})
				l.close()
				require.NoError(e, solver.Close())
			}
		})
	})
}

// At the first delayed scale of 1, this layer's input and weights round to zero.
func TestFrozenLayersFollowTheirDelayedScales(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachMachine(func(e *env, start func(*graph) *graph) {
			small := &nn.Linear{Weight: e.param("small", times(0x1p-12, identity(side)), side, side), Recipe: parse("fp8-delayed")}
			last := &nn.Linear{Weight: e.param("last", identity(side), side, side)}
			l := e.evaluate(sequence{small, last})
			l.let(l.x, filled(0x1p-12, rows*side))
			l.seed(l.y, normal(2, rows*side), l.nodes(last.Weight)...)
			start(l.graph)
			for pass, want := range []float32{0, 0x1p-24} {
				l.run()
				e.near(fmt.Sprint("pass ", pass), filled(want, rows*side), valueOf(l.y), 0x1p-40)
			}
		})
	})
}

// Under a BF16 fprop, X and W are cast for the backward pass alone. At a scale of 1, both round to zero.
func TestBackwardCastsKeepTheirOwnHistories(t *testing.T) {
	onLowerings(t, func(e *env) {
		for _, solver := range []gorgonia.Solver{nil, e.adamW(optim.AdamWOptions{Rate: 0x1p-60})} {
			weight := e.param("small", times(0x1p-12, identity(side)), side, side)
			l := e.usual(&nn.Linear{Weight: weight, Recipe: parse("fp8-delayed:fprop=bf16")})
			l.let(l.x, filled(0x1p-12, rows*side))
			l.let(l.dy, filled(1, rows*side))
			l.useVM(autograd.VMOptions{Solver: solver})
			for pass, want := range []float32{0, 0x1p-12, 0x1p-12} {
				l.run()
				got := l.results(map[string]*autograd.Param{"dw": weight})
				e.near(fmt.Sprint("dX in pass ", pass), filled(want, rows*side), got["dx"], 0x1p-30)
				e.near(fmt.Sprint("dW in pass ", pass), filled(rows*want, side*side), got["dw"], 0x1p-30)
			}
		}
	})
}

// Evaluation cannot wait for a history, as it makes none. At a scale of 1, this
// layer's input and weights would round to zero.
func TestEvaluationBeforeADelayedScaleIsSet(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachMachine(func(e *env, start func(*graph) *graph) {
			small := &nn.Linear{Weight: e.param("small", times(0x1p-12, identity(side)), side, side), Recipe: parse("fp8-delayed")}
			train, eval := e.usual(small), e.evaluate(small)
			train.useVM(autograd.VMOptions{})
			start(eval.graph)
			gives := func(what string, l layer, x, y float32) {
				l.let(l.x, filled(x, rows*side))
				l.run()
				e.near(what, filled(y, rows*side), valueOf(l.y), 0x1p-40)
			}
			gives("evaluation, by the current amax", eval, 0x1p-10, 0x1p-22)
			gives("the first step, at a scale of 1", train, 0x1p-12, 0)
			gives("evaluation, clipped at the step's amax", eval, 0x1p-10, 0x1p-24)
		})
	})
}

// A mean over thousands of tokens gives gradients of about 2^-17, which E4M3 flushes at a scale of 1.
func TestTheFirstScaleOfGradients(t *testing.T) {
	onLowerings(t, func(e *env) {
		for _, c := range []struct {
			recipe            string
			dy, first, second float32
		}{
			{"fp8-tuned", 0x1p-17, 0x1p-17, 0x1p-17},
			{"fp8-tuned:first-exponent=0", 0x1p-17, 0, 0x1p-17},
			{"fp8-tuned", 1, 448 * 0x1p-16, 1},
		} {
			linear := &nn.Linear{Weight: e.param("weight", identity(side), side, side), Recipe: parse(c.recipe)}
			l := e.apply(linear, quant.FP32, dense(filled(1, rows*side), rows, side), filled(c.dy, rows*side))
			l.useVM(autograd.VMOptions{})
			for _, want := range []float32{c.first, c.second} {
				l.run()
				e.near(c.recipe+": dx", filled(want, rows*side), gradOf(l.x), float64(c.dy)*0x1p-16)
			}
		}
	})
}
