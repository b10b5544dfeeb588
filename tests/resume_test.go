package tests

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
)

// training is a model and its solver, on a device that shares nothing with others'.
type training struct {
	*model
	solver anySolver
}

func (e *env) training(r quant.Recipe, level optim.Level) training {
	e = newEnv(e.T, e.kind, e.spy.Engine)
	options := optim.AdamWOptions{Rate: 0.02, Schedule: optim.WarmupCosine(2, 20, 0.1), Clip: 1, Level: level, Seed: 5}
	return training{e.model(r), e.adamW(options)}
}

func (t training) start(microBatches int) *session {
	return t.trainer(autograd.VMOptions{Solver: t.solver, MicroBatches: microBatches})
}

func (t training) save() []byte { return t.e.saved(t.solver, t.params()) }

func (t training) restore(saved []byte) {
	path := filepath.Join(t.e.TempDir(), "saved.safetensors")
	require.NoError(t.e, os.WriteFile(path, saved, 0o600))
	require.NoError(t.e, restore(path, t.solver, t.params()))
}

func TestResume(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) { e.checkResume(r, optim.O2, 1) })
		e.eachRecipe(func(e *env, r quant.Recipe) {
			for _, level := range []optim.Level{optim.FP32, optim.O1, optim.O3} {
				e.checkResume(r, level, 2)
			}
		}, "fp8-delayed")
		e.run("micro-batches", func(e *env) {
			e.eachRecipe(func(e *env, r quant.Recipe) { e.checkResume(r, optim.O2, 3) }, "nvfp4", "fp4-msamp")
		})
		e.withStochasticWeights("nvfp4", func(e *env, r quant.Recipe) { e.checkResume(r, optim.O2, 2) })
	})
}

// withStochasticWeights makes a weight's copy depend on the draw of the step that
// cast it. The host picks that draw, so a GPU is spared compiling these casts.
func (e *env) withStochasticWeights(name string, body func(*env, quant.Recipe)) {
	r := parse(name)
	r.Forward.B.Spec.Rounding = quant.RoundStochastic
	if e.kind != onGPU {
		e.run("stochastic weights", func(e *env) { body(e, r) })
	}
}

func (e *env) checkResume(r quant.Recipe, level optim.Level, micro int) {
	e.checkResumeOf(e.training(r, level), e.training(r, level), level, micro)
}

// checkResumeOf takes two trainings that are alike and have not begun.
func (e *env) checkResumeOf(whole, resumed training, level optim.Level, micro int) {
	s := whole.start(micro)
	s.losses(0, 10*micro)
	halfway := whole.save()
	want := s.losses(10*micro, 10*micro)
	end := whole.save()
	s.close()
	assert.True(e, slices.Equal(end, whole.save()), "%v: closing the machine changed the snapshot", level)

	resumed.restore(halfway)
	assert.True(e, slices.Equal(halfway, resumed.save()), "%v: a restored solver saves another file", level)
	s, evaluator := resumed.start(micro), resumed.forward()
	evaluator.useVM(autograd.VMOptions{}).run() // it may be the first to cast the weights
	e.same(fmt.Sprint(level, ": losses"), want, s.losses(10*micro, 10*micro))
	e.same(fmt.Sprint(level, ": weights"), weightsOf(whole.params()), weightsOf(resumed.params()))
	assert.True(e, slices.Equal(end, resumed.save()), "%v: the final snapshots differ", level)
	assert.Equal(e, whole.solver.Stats(), resumed.solver.Stats())
}

// The test runs itself again for steps 11 to 20, and names their folder in the environment.
func TestResumeInANewProcess(t *testing.T) {
	const variable = "OCTOCORAL_TEST_RESUME"
	onDevices(t, func(e *env) {
		run := e.training(parse("fp8-delayed"), optim.O2)
		finish := func(s *session) []byte {
			losses := s.losses(10, 10)
			return append(run.save(), backend.Bytes(losses)...)
		}
		if folder := os.Getenv(variable); folder != "" {
			run.restore(must(os.ReadFile(filepath.Join(folder, "halfway"))))
			require.NoError(e, os.WriteFile(filepath.Join(folder, "end"), finish(run.start(1)), 0o600))
			return
		}
		folder, s := e.TempDir(), run.start(1)
		s.losses(0, 10)
		require.NoError(e, os.WriteFile(filepath.Join(folder, "halfway"), run.save(), 0o600))
		child := exec.CommandContext(e.Context(), must(os.Executable()), "-test.run=^TestResumeInANewProcess$/^"+e.kind+"$")
		child.Env = append(os.Environ(), variable+"="+folder)
		output, err := child.CombinedOutput()
		require.NoError(e, err, "%s", output)
		assert.True(e, slices.Equal(finish(s), must(os.ReadFile(filepath.Join(folder, "end")))), "the final snapshots or the losses differ")
	})
}

func TestResumeAfterSkips(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe((*env).checkResumeAfterSkips, "fp8-delayed")
		e.withStochasticWeights("fp4", func(e *env, r quant.Recipe) {
			r.Forward.B.Spec.Outliers.Quantile = 0.9 // so that the update cannot write the copy itself
			e.checkResumeAfterSkips(r)
		})
	})
}

// The second layer is frozen, and the snapshot follows two skipped steps.
func (e *env) checkResumeAfterSkips(r quant.Recipe) {
	begin := func(path string) (layer, *optim.AdamW, []*autograd.Param) {
		first, second := e.linear("first", r), e.linear("second", r)
		params, solver := sequence{first, second}.Params(), e.adamW(optim.AdamWOptions{Rate: 0.05, MaxSkips: 3})
		if path != "" {
			require.NoError(e, restore(path, solver, params))
		}
		l := e.usual(sequence{first, frozen{second}})
		l.useVM(autograd.VMOptions{Solver: solver})
		return l, solver, params
	}
	step := func(l layer, scale float32) error {
		l.let(l.x, times(scale, normal(1, rows*side)))
		return l.try()
	}
	whole, solver, params := begin("")
	for _, scale := range []float32{1, 3, 2, nan, inf} {
		require.NoError(e, step(whole, scale))
	}
	path := e.save(solver, params)
	resumed, resumedSolver, _ := begin(path)
	for range 2 {
		require.NoError(e, step(whole, 1))
		require.NoError(e, step(resumed, 1))
		e.same("y", valueOf(whole.y), valueOf(resumed.y))
	}
	assert.Equal(e, solver.Stats(), resumedSolver.Stats())
	doomed, _, _ := begin(path)
	require.ErrorIs(e, step(doomed, nan), optim.ErrDiverged, "the third skip in a row")
}

func TestChangingPrecision(t *testing.T) {
	onLowerings(t, func(e *env) {
		for _, level := range []optim.Level{optim.FP32, optim.O2} {
			e.run(level.String(), func(e *env) {
				var before training
				for i, name := range []string{"bf16", "fp8-delayed", "bf16", "fp8", "fp8-delayed"} {
					now := e.training(parse(name), level)
					if i > 0 {
						now.restore(before.save())
					}
					s := now.start(1)
					if i > 0 {
						e.same("weights under "+name, weightsOf(before.params()), weightsOf(now.params()))
						evaluator := now.forward()
						evaluator.useVM(autograd.VMOptions{})
						assert.Less(e, mean(evaluator.losses(0, 4)), float32(0.7), "evaluation under %s, before any step", name)
					}
					losses := s.losses(20*i, 20)
					assert.Equal(e, i > 0, bytes.Contains(now.save(), []byte(":history:")), "histories under %s", name)
					assert.Less(e, mean(losses[16:]), float32(0.7), "losses under %s: %v", name, losses)
					assert.Equal(e, [2]int{20 * (i + 1), 0}, [2]int{now.solver.Stats().Steps, now.solver.Stats().Skipped})
					before = now
				}
			})
		}
	})
}

func TestTiedWeightsAfterALoad(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			build := func() (*nn.Linear, forwarder, *optim.AdamW) {
				shared := e.linear("layer", r)
				return shared, branches{sequence{shared, shared}}, e.adamW(optim.AdamWOptions{Rate: 0.05})
			}
			_, model, solver := build()
			whole := e.usual(model)
			whole.useVM(autograd.VMOptions{Solver: solver}).run()
			path := e.save(solver, model.Params())
			whole.run()

			shared, loaded, solver := build()
			require.NoError(e, restore(path, solver, loaded.Params()))
			resumed := e.usual(loaded)
			step := e.watch(resumed.useVM(autograd.VMOptions{Solver: solver}).run)
			assert.Len(e, only[*backend.AdamW](step)[0].Tensors, len(shared.Params()), "one update each")
			e.same("weights", weightsOf(model.Params()), weightsOf(loaded.Params()))
		})
	})
}

func TestResumeOnTheTape(t *testing.T) {
	onDevices(t, func(e *env) {
		train := func(t training, first, count int) (losses []float32) {
			s := t.backward()
			defer s.useTape().close()
			for step := range count {
				losses = append(losses, s.losses(first+step, 1)...)
				require.NoError(e, t.solver.Step(gorgonia.NodesToValueGrads(s.nodes(t.params()...))))
			}
			return losses
		}
		whole, resumed := e.training(parse("fp8-delayed"), optim.FP32), e.training(parse("fp8-delayed"), optim.FP32)
		train(whole, 0, 3)
		train(resumed, 7, 1) // the restore must replace this step's moments and histories
		resumed.restore(whole.save())
		e.same("losses", train(whole, 3, 3), train(resumed, 3, 3))
	})
}
