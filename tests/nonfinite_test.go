package tests

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
)

var nan, inf = float32(math.NaN()), float32(math.Inf(1))

func with(values []float32, at int, value float32) []float32 {
	values = slices.Clone(values)
	values[at] = value
	return values
}

// eachSpoiling calls run with a NaN or an Inf first, in the middle and last in x, then in dy.
func (l layer) eachSpoiling(run func(what string, mend func())) {
	for _, node := range []*gorgonia.Node{l.x, l.dy} {
		clean := valueOf(node)
		for _, value := range []float32{nan, inf, -inf} {
			for _, at := range []int{0, len(clean)/2 + 3, len(clean) - 1} {
				l.let(node, with(clean, at, value))
				run(fmt.Sprintf("%s[%d] = %v", node.Name(), at, value), func() { l.let(node, clean) })
			}
		}
	}
}

func TestHiddenNaN(t *testing.T) {
	adamW := func(e *env, level optim.Level) func() anySolver {
		return func() anySolver { return e.adamW(optim.AdamWOptions{Level: level, MaxSkips: 100}) }
	}
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			e.run("fp32", func(e *env) { e.checkSkips(r, adamW(e, optim.FP32), 1) })
			e.run("o2 in the first of three micro-batches", func(e *env) { e.checkSkips(r, adamW(e, optim.O2), 3) })
		})
	})
}

func (e *env) checkSkips(r quant.Recipe, newSolver func() anySolver, microBatches int) {
	start := func() (layer, anySolver) {
		l, solver := e.usual(e.linear("layer", r)), newSolver()
		l.useVM(autograd.VMOptions{Solver: solver, MicroBatches: microBatches})
		return l, solver
	}
	step := func(l layer, afterFirst func()) state {
		return e.stateOf(e.watch(func() {
			for range microBatches {
				l.run()
				afterFirst()
			}
		}))
	}
	l, solver := start()
	before, skips := step(l, func() {}), 0
	l.eachSpoiling(func(what string, mend func()) {
		e.sameState(what, before, step(l, mend))
		skips++
		require.Equal(e, [2]int{1, skips}, [2]int{solver.Stats().Steps, solver.Stats().Skipped}, "%s: steps taken and skipped", what)
	})
	undisturbed, _ := start()
	step(undisturbed, func() {})
	e.sameState("the next step", step(undisturbed, func() {}), step(l, func() {}))
}

func TestHiddenNaNOnTheTape(t *testing.T) {
	onDevices(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			linear, solver := e.linear("layer", r), e.adamW(optim.AdamWOptions{MaxSkips: 19})
			l, before := e.usual(linear), weightsOf(linear.Params())
			l.useTape()
			step := func() error {
				l.run()
				return solver.Step(gorgonia.NodesToValueGrads(l.nodes(linear.Params()...)))
			}
			l.eachSpoiling(func(what string, mend func()) {
				require.NoError(e, step(), what)
				e.same(what, before, weightsOf(linear.Params()))
				mend()
			})
			l.let(l.x, filled(nan, rows*side))
			err := step()
			require.ErrorIs(e, err, optim.ErrDiverged)
			assert.ErrorContains(e, err, "layer.weight")
		})
	})
}

func TestDivergenceNamesTheFirstLayer(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			first, second, third := e.linear("first", r), e.linear("second", r), e.linear("third", r)
			l, solver := e.usual(sequence{first, second, third}), e.adamW(optim.AdamWOptions{MaxSkips: 3})
			l.useVM(autograd.VMOptions{Solver: solver}).run()
			diverges := func(site string, mend func()) {
				l.run()
				l.run()
				err := l.try()
				require.ErrorIs(e, err, optim.ErrDiverged)
				assert.Regexp(e, "3 steps in a row .* first in "+site+";", err.Error())
				mend()
				l.run()
			}
			for site, p := range map[string]*autograd.Param{"second": second.Bias, `(second|parameter second\.weight)`: second.Weight} {
				clean := must(p.Read())
				require.NoError(e, p.Write(with(clean, 5, nan)))
				diverges(site, func() { require.NoError(e, p.Write(clean)) })
			}
			clean := valueOf(l.dy)
			l.let(l.dy, with(clean, 5, inf))
			diverges(`third \(backward\)`, func() { l.let(l.dy, clean) })
			assert.Equal(e, 4, solver.Stats().Steps)
		})
	})
}

// With no solver to skip a step, the results themselves must show it.
func TestEvaluationShowsNaN(t *testing.T) {
	onDevices(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			e.eachMachine(func(e *env, start func(*graph) *graph) {
				linear := e.linear("layer", r)
				l := e.evaluate(linear)
				x, weight := valueOf(l.x), must(linear.Weight.Read())
				start(l.graph)
				for _, spoil := range [][2][]float32{{with(x, 9, inf), weight}, {x, with(weight, 9, nan)}} {
					l.let(l.x, spoil[0])
					require.NoError(e, linear.Weight.Write(spoil[1]))
					for range 2 {
						l.run()
						assert.False(e, numeric.AllFinite(valueOf(l.y)))
					}
				}
				require.NoError(e, linear.Weight.Write(weight))
				l.run()
				assert.True(e, numeric.AllFinite(valueOf(l.y)))
			})
		})
		e.run("quantize", func(e *env) {
			_, values := e.roundTrip(dense([]float32{1, nan, 2, 3}, 2, 2), quant.Spec{Format: quant.E2M1})
			assert.False(e, numeric.AllFinite(values), "FP4 has no code for NaN, but got %v", values)
		})
	})
}
