package tests

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/step"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/optim"
)

// trained is all that a few steps leave for their caller to see.
type trained struct {
	losses, weights, gradients []float32
	memory                     backend.Ledger
	last                       []backend.Kernel
}

func (e *env) train(name string, microBatches int, level optim.Level) (t trained) {
	m, solver := e.model(parse(name)), e.adamW(optim.AdamWOptions{Rate: 0.02, Level: level})
	s := m.trainer(autograd.VMOptions{Solver: solver, MicroBatches: microBatches})
	t.losses = s.losses(0, 4*microBatches)
	t.last = e.watch(func() { t.losses = append(t.losses, s.losses(0, microBatches)...) })
	for _, node := range s.nodes(m.params()...) {
		t.gradients = append(t.gradients, gradOf(node)...)
	}
	t.weights, t.memory = weightsOf(m.params()), e.device.Memory()
	s.close()
	require.NoError(e, solver.Close())
	assert.Zero(e, e.spy.bytes.Load())
	return t
}

func (e *env) sameTraining(want, got trained) {
	e.Helper()
	e.same("losses", want.losses, got.losses)
	e.same("weights", want.weights, got.weights)
	e.same("gradients", want.gradients, got.gradients)
}

func hasSecondCast(k backend.Kernel) bool {
	all := backend.Unchained(k)
	_, product := all[0].(*backend.MatMul)
	return product && len(all) == 3
}

func TestChainsChangeNoBit(t *testing.T) {
	t.Parallel()
	on(t, func(e *env) {
		for _, name := range []string{"fp8-fast", "nvfp4", "fp4"} {
			e.spy.rewrite = nil
			chained := e.train(name, 1, optim.FP32)
			e.spy.rewrite = backend.Unchained
			e.sameTraining(e.train(name, 1, optim.FP32), chained)
			if name == "fp8-fast" && autograd.Native(e.device, parse(name))[0] {
				var discards []bool
				for _, k := range chained.last {
					if chain, ok := k.(*backend.Chain); ok {
						discards = append(discards, chain.Then[0].Discard)
					}
				}
				assert.Equal(e, []bool{false, false, true, true}, discards, "attention and GELU keep a result for backward, and their gradients do not")
			}
		}
	}, onHopper, onGPU)
}

func TestLentGradientsChangeNoBit(t *testing.T) {
	skipIfShort(t)
	usual := weights.LeastLent
	t.Cleanup(func() { weights.LeastLent = usual })
	inTurn(t, func(e *env) {
		for _, level := range []optim.Level{optim.FP32, optim.O2} {
			for microBatches := 1; microBatches <= 2; microBatches++ {
				weights.LeastLent = usual
				apart := e.train("fp8-fast", microBatches, level)
				weights.LeastLent = 256
				lent := e.train("fp8-fast", microBatches, level)
				if e.sameTraining(apart, lent); microBatches == 1 && level == optim.FP32 {
					assert.Less(e, lent.memory.Activations, apart.memory.Activations)
					assert.Equal(e, apart.memory.Gradients, lent.memory.Gradients)
				}
			}
		}
	}, onCPU, onHopper, onGPU)
}

func TestWeightsCastInThePassChangeNoBit(t *testing.T) {
	skipIfShort(t)
	usual, usualCasts := step.CopyBudget, program.CastBudget
	t.Cleanup(func() { step.CopyBudget, program.CastBudget = usual, usualCasts })
	inTurn(t, func(e *env) {
		for _, level := range []optim.Level{optim.FP32, optim.O2} {
			step.CopyBudget, program.CastBudget = usual, usualCasts
			kept := e.train("fp8-fast", 1, level)
			step.CopyBudget, program.CastBudget = 0, 0 // a model so large defers its transposes too
			cast := e.train("fp8-fast", 1, level)
			e.sameTraining(kept, cast)
			assert.Equal(e, level == optim.FP32 && autograd.Native(e.device, parse("fp8-fast"))[2], slices.ContainsFunc(cast.last, hasSecondCast))
			assert.Less(e, cast.memory.Copies, kept.memory.Copies)
			assert.False(e, slices.ContainsFunc(only[*backend.AdamW](cast.last)[0].Tensors, func(t backend.AdamTensor) bool { return t.Rows.Present() }))
		}
	}, onCPU, onHopper, onGPU)
}
