package tests

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
)

// hiddenElements counts those of a model's hidden matrices.
const hiddenElements = (4*width + 4*width) * width

func (e *env) muonTraining(r quant.Recipe, level optim.Level) training {
	e = newEnv(e.T, e.kind, e.spy.Engine)
	options := optim.AdamWOptions{Rate: 0.03, Schedule: optim.WarmupCosine(2, 20, 0.3), WeightDecay: 0.1, Clip: 1, Level: level, Seed: 5}
	return training{e.model(r), e.muon(options)}
}

func TestMuonLearnsAtEveryLevel(t *testing.T) {
	onLowerings(t, func(e *env) {
		for level, saved := range map[optim.Level]int{optim.FP32: 4, optim.O1: 4, optim.O2: 1, optim.O3: 1} {
			e.run(level.String(), func(e *env) {
				run, adamW := e.muonTraining(parse("fp8-delayed"), level), e.training(parse("fp8-delayed"), level)
				losses := run.start(1).losses(0, 20)
				assert.Less(e, mean(losses[16:]), losses[0]/5, "%v", losses)
				adamW.start(1)
				assert.EqualValues(e, saved*hiddenElements, adamW.e.device.Memory().Moments-run.e.device.Memory().Moments, "bytes saved")
			})
		}
		e.run("on the tape", func(e *env) {
			run := e.muonTraining(parse("fp8"), optim.FP32)
			losses := run.trainOnTape(run.solver, 20)
			assert.Less(e, mean(losses[16:]), losses[0]/5, "%v", losses)
		})
	})
}

func TestMuonWritesTheCopies(t *testing.T) {
	onLowerings(t, func(e *env) {
		run := e.muonTraining(parse("fp8-delayed"), optim.FP32)
		s := run.start(1)
		s.losses(0, 1)
		step := run.e.watch(func() { s.losses(1, 1) })
		assert.IsType(e, new(backend.AdamW), step[len(step)-1], "no cast follows the updates")
		updates := only[*backend.Muon](step)[0].Tensors
		require.Len(e, updates, 4)
		for _, u := range updates {
			assert.Equal(e, quant.E4M3, u.Rows.Codes.Format)
		}
	})
}

// A resumed machine casts its copies anew, so this also holds the update's copies to a cast's.
func TestMuonResumes(t *testing.T) {
	onLowerings(t, func(e *env) {
		check := func(e *env, r quant.Recipe, level optim.Level, microBatches int) {
			e.checkResumeOf(e.muonTraining(r, level), e.muonTraining(r, level), level, microBatches)
		}
		e.eachRecipe(func(e *env, r quant.Recipe) { check(e, r, optim.O2, 1) }, "bf16", "fp8-delayed", "fp4-msamp")
		e.run("micro-batches", func(e *env) { check(e, parse("fp8-delayed"), optim.FP32, 2) })
	})
}

func TestMuonSkipsNonFiniteSteps(t *testing.T) {
	onLowerings(t, func(e *env) {
		for level, microBatches := range map[optim.Level]int{optim.FP32: 1, optim.O2: 3} {
			e.checkSkips(parse("fp8-delayed"), func() anySolver { return e.muon(optim.AdamWOptions{Level: level, MaxSkips: 100}) }, microBatches)
		}
		l := e.usual(e.linear("layer", parse("fp8")))
		l.useVM(autograd.VMOptions{Solver: e.muon(optim.AdamWOptions{MaxSkips: 2})})
		l.let(l.x, filled(nan, rows*side))
		l.run()
		err := l.try()
		require.ErrorIs(e, err, optim.ErrDiverged)
		e.refused(err, "first in")
	})
}

func TestMuonAmongRanks(t *testing.T) {
	onDevices(t, func(e *env) {
		folder := e.TempDir()
		// leg trains from one file, if it is named, into another, and returns the weights.
		leg := func(level optim.Level, size int, from string, steps int, to string) []float32 {
			return alike(e, together(e, size, func(r rank) []float32 {
				m, solver := r.model(parse("fp8-delayed")), r.muon(optim.AdamWOptions{Rate: 0.02, Clip: 1, Level: level})
				if from != "" {
					require.NoError(r, restore(filepath.Join(folder, from), solver, m.params()))
				}
				s := m.trainer(autograd.VMOptions{Solver: solver, Ranks: r})
				defer s.close()
				if losses := r.steps(s, solver.Stats().Steps, steps, 1); steps == 16 {
					r.checkLearning(losses)
				}
				tensors, metadata, err := solver.Snapshot(m.params())
				if require.NoError(r, err); r.Rank() == 0 {
					require.NoError(r, checkpoint.Write(filepath.Join(folder, to), tensors, metadata))
				}
				return weightsOf(m.params())
			}))
		}
		read := func(name string) []byte { return must(os.ReadFile(filepath.Join(folder, name))) }
		leg(optim.FP32, 2, "", 16, "fp32")
		// Of five ranks, one has no hidden matrix.
		e.same("sharding changes no bit", leg(optim.O2, 5, "", 4, "o2"), leg(optim.O3, 5, "", 4, "unbroken"))
		leg(optim.O3, 5, "", 2, "half")
		leg(optim.O3, 2, "half", 0, "passed on")
		assert.Equal(e, read("half"), read("passed on"), "other ranks hold the same state")
		leg(optim.O3, 5, "passed on", 2, "resumed")
		assert.Equal(e, read("unbroken"), read("resumed"))
	})
}

func TestRanksMustAgreeOnMuon(t *testing.T) {
	on(t, func(e *env) {
		together(e, 2, func(r rank) bool {
			prefix := []string{"mlp", "attention"}[r.Rank()]
			solver := r.muonWith(optim.MuonOptions{Match: func(name string, _ []int) bool { return strings.HasPrefix(name, prefix) }})
			err := r.model(parse("fp8")).backward().vmError(autograd.VMOptions{Solver: solver, Ranks: r})
			return assert.ErrorContains(r, err, "by Muon")
		})
	}, onCPU)
}
