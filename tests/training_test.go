package tests

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

func mean(values []float32) (sum float32) {
	for _, value := range values {
		sum += value / float32(len(values))
	}
	return sum
}

// checkLearning requires what no model that ignores its input can do: the batches
// have four targets, equally likely, so that would cost ln 4 = 1.39.
func (e *env) checkLearning(losses []float32) {
	e.Helper()
	assert.Greater(e, losses[0], float32(2), "losses: %v", losses)
	assert.Less(e, mean(losses[len(losses)-4:]), float32(0.7), "losses: %v", losses)
}

func TestEveryRecipeAndLevelTrains(t *testing.T) {
	onDevices(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			for level := range optim.O3 + 1 {
				e.run(level.String(), func(e *env) {
					solver := e.adamW(optim.AdamWOptions{Rate: 0.02, Clip: 1, Level: level})
					e.checkLearning(e.model(r).trainer(autograd.VMOptions{Solver: solver}).losses(0, 20))
					assert.Equal(e, 20, solver.Stats().Steps)
				})
			}
		})
	})
}

// Two runs from one seed give the same bits, with a captured step or without.
func TestRepeatsAndGraphCapture(t *testing.T) {
	evenIfShort(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			train := func(noCapture bool) (losses []float32, end state) {
				m := e.model(r)
				before := weightsOf(m.params())
				solver := e.adamW(optim.AdamWOptions{Rate: 0.02, Schedule: optim.WarmupCosine(2, 5, 0.1), Clip: 1})
				s := m.trainer(autograd.VMOptions{Solver: solver, NoCapture: noCapture})
				e.same("weights of a new machine", before, weightsOf(m.params()))
				losses = s.losses(0, 4)
				return losses, e.stateOf(e.watch(func() { s.losses(4, 1) }))
			}
			wantLosses, want := train(false)
			for _, noCapture := range []bool{false, true} {
				losses, got := train(noCapture)
				e.same(fmt.Sprint("losses, with NoCapture ", noCapture), wantLosses, losses)
				e.sameState(fmt.Sprint("with NoCapture ", noCapture), want, got)
			}
		})
	})
}

// evaluate returns a forward-only graph of l.
func (e *env) evaluate(l forwarder) layer {
	g := e.graph()
	x := g.input("x", dense(normal(1, rows*side), rows, side))
	return layer{graph: g, x: x, y: must(l.Forward(x))}
}

func TestEvaluation(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			for _, level := range []optim.Level{optim.FP32, optim.O2} {
				want := e.trainBesideEvaluation(r, level, "never")
				for _, when := range []string{"first", "second", "on the tape"} {
					e.sameState(fmt.Sprintf("%v, evaluator built %s", level, when), want, e.trainBesideEvaluation(r, level, when))
				}
			}
		})
	})
}

func (e *env) trainBesideEvaluation(r quant.Recipe, level optim.Level, when string) state {
	model := sequence{e.linear("trained", r), frozen{e.linear("frozen", r)}}
	train, eval := e.usual(model), e.evaluate(model)
	if when == "first" {
		eval.useVM(autograd.VMOptions{}).run()
	}
	train.useVM(autograd.VMOptions{Solver: e.adamW(optim.AdamWOptions{Rate: 0.05, Level: level}), MicroBatches: 2})
	switch when {
	case "second":
		eval.useVM(autograd.VMOptions{})
	case "on the tape":
		eval.useTape()
	}
	var step []backend.Kernel
	for batch := range uint64(6) {
		x := normal(batch, rows*side)
		if eval.machine != nil {
			for _, scale := range []float32{1000, 1} {
				eval.let(eval.x, times(scale, x))
				eval.run()
			}
		}
		train.let(train.x, x)
		step = e.watch(train.run)
		// Until the first step ends, training scales by 1 where evaluation uses the amax.
		if history := r.Forward.A.Spec.History; eval.machine != nil && (batch >= 2 || history.Length == 0 || history.WarmUp) {
			e.same(fmt.Sprintf("%v, evaluator built %s: batch %d", level, when, batch), valueOf(train.y), valueOf(eval.y))
		}
	}
	return e.stateOf(step)
}

// branches sums what its layers make of x and of 2x.
type branches struct{ sequence }

func (b branches) Forward(x *gorgonia.Node) (*gorgonia.Node, error) {
	return gorgonia.Add(must(b.sequence[0].Forward(x)), must(b.sequence[1].Forward(add(x, x))))
}

func TestTiedWeights(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			// Twins have one name, so they start equal and draw the same random bits.
			shared, twins := e.linear("layer", r), []*nn.Linear{e.linear("layer", r), e.linear("layer", r)}
			tied, untied := e.usual(branches{sequence{shared, shared}}), e.usual(branches{sequence{twins[0], twins[1]}})
			tied.useVM(autograd.VMOptions{Solver: e.adamW(optim.AdamWOptions{})})
			for _, l := range append(twins, shared) {
				require.NoError(e, l.Weight.Write(normal(3, side*side))) // as a load would
			}
			untied.useVM(autograd.VMOptions{}).run()
			assert.Len(e, only[*backend.AdamW](e.watch(tied.run))[0].Tensors, 2, "one update for the weight, and one for the bias")
			e.same("y", valueOf(untied.y), valueOf(tied.y))
			e.nearSum("dweight", gradOf(shared.Weight), gradOf(twins[0].Weight), gradOf(twins[1].Weight))
			e.nearSum("dbias", gradOf(shared.Bias), gradOf(twins[0].Bias), gradOf(twins[1].Bias))
			assert.EqualValues(e, 2*4*(side*side+side), e.device.Memory().Moments)
		})
		e.run("head", func(e *env) {
			m := e.model(parse("fp8"))
			tied := m.trainer(autograd.VMOptions{})
			step := e.watch(func() { tied.losses(0, 1) })
			assert.Len(e, only[*backend.AdamW](step)[0].Tensors, len(m.params()))

			twin := e.model(parse("fp8"))
			twin.head = must(nn.NewEmbedding(vocabulary, width, e.options("tokens", parse("fp8"))))
			untied := twin.forward()
			must(gorgonia.Grad(untied.loss, untied.nodes(twin.embedding.Table, twin.head.Table)...))
			untied.useVM(autograd.VMOptions{})
			e.same("loss", untied.losses(0, 1), valueOf(tied.loss))
			e.nearSum("gradient", gradOf(m.embedding.Table), gradOf(twin.embedding.Table), gradOf(twin.head.Table))
		})
	})
}

func TestRecipeChange(t *testing.T) {
	onDevices(t, func(e *env) {
		for _, level := range []optim.Level{optim.FP32, optim.O2} {
			e.run(level.String(), func(e *env) {
				train := func(names ...string) (losses []float32) {
					m, solver := e.model(parse(names[0])), e.adamW(optim.AdamWOptions{Rate: 0.02, Level: level})
					for _, name := range names {
						for _, l := range []*nn.Linear{m.attention.QKV.Linear, m.attention.Out, m.mlp.Up.Linear, m.mlp.Down} {
							l.Recipe = parse(name)
						}
						s := m.trainer(autograd.VMOptions{Solver: solver})
						losses = append(losses, s.losses(len(losses), 20/len(names))...)
						weights := weightsOf(m.params())
						s.close()
						e.same("weights after Close", weights, weightsOf(m.params()))
					}
					return losses
				}
				whole := train("fp8-delayed")
				e.same("a new machine of the same recipe", whole, train("fp8-delayed", "fp8-delayed"))
				changed := train("fp8-delayed", "bf16")
				e.same("before the change", whole[:10], changed[:10])
				assert.NotEqual(e, whole[10], changed[10])
				e.checkLearning(changed)
			})
		}
	})
}

func TestGoroutines(t *testing.T) {
	const models = 8
	onDevices(t, func(e *env) {
		train := func(e *env, i int) (losses []float32) {
			m := e.model(parse(recipe.Names()[i+1]))
			if i%2 == 0 {
				return m.trainer(autograd.VMOptions{}).losses(0, 3)
			}
			return m.trainOnTape(e.adamW(optim.AdamWOptions{Rate: 0.02}), 3)
		}
		var losses [models][]float32
		e.together(models, func(t *testing.T, i int) {
			enter(t, e.kind, e.spy.Engine, func(own *env) {
				own.device = e.device
				losses[i] = train(own, i)
			})
		})
		for i := range models {
			e.same(fmt.Sprint("losses of model ", i), train(e, i), losses[i])
		}
	})
}
