package tests

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
)

// outcome is three steps of training, of two micro-batches each.
type outcome struct {
	losses []float32
	state  state
	last   []backend.Kernel
}

func (e *env) trainBriefly(r quant.Recipe, between func(*session) []*gorgonia.Node) (o outcome) {
	s := e.model(r).backward()
	s.useVM(autograd.VMOptions{Solver: e.adamW(optim.AdamWOptions{Rate: 0.02}), MicroBatches: 2, RecomputeBetween: between(s)})
	o.losses = s.losses(0, 5)
	o.last = e.watch(func() { o.losses = append(o.losses, s.losses(5, 1)...) })
	o.state = e.stateOf(o.last)
	return o
}

func nowhere(*session) []*gorgonia.Node { return nil }

func TestRecomputationChangesNoBit(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			saved := e.trainBriefly(r, nowhere)
			for name, between := range map[string]func(*session) []*gorgonia.Node{
				"each branch": func(s *session) []*gorgonia.Node { return s.stream },
				"the block":   func(s *session) []*gorgonia.Node { return []*gorgonia.Node{s.stream[0], s.stream[2]} },
			} {
				again := e.trainBriefly(r, between)
				assert.Len(e, only[*backend.Attention](again.last), 2, name)
				assert.Equal(e, saved.losses, again.losses, name)
				e.sameState(name, saved.state, again.state)
			}
		})
	})
}

func TestALossCannotBeRecomputed(t *testing.T) {
	on(t, func(e *env) {
		s := e.model(quant.Recipe{}).backward()
		_, err := autograd.NewVM(s.loss.Graph(), autograd.VMOptions{RecomputeBetween: []*gorgonia.Node{s.stream[0], s.loss}})
		require.ErrorContains(e, err, "a loss cannot be recomputed")
	}, onCPU)
}

// This test is not parallel: others wait until the budget is back.
func TestDeferredCastsChangeNoBit(t *testing.T) {
	skipIfShort(t)
	usual := program.CastBudget
	t.Cleanup(func() { program.CastBudget = usual })
	transposedOnly := func(o outcome) int {
		return len(slices.DeleteFunc(only[*backend.Cast](o.last), func(k *backend.Cast) bool { return k.Rows.Present() || !k.Cols.Present() }))
	}
	inTurn(t, func(e *env) {
		for _, name := range []string{"fp8", "fp8-delayed", "fp8-fast", "fp8-blockwise"} {
			if !autograd.Native(e.device, parse(name))[2] {
				continue // such a GPU makes no transposed casts
			}
			program.CastBudget = usual
			saved := e.trainBriefly(parse(name), nowhere)
			program.CastBudget = 0
			deferred := e.trainBriefly(parse(name), nowhere)
			assert.Equal(e, []int{0, 4}, []int{transposedOnly(saved), transposedOnly(deferred)}, name)
			assert.Equal(e, name == "fp8-fast", slices.ContainsFunc(deferred.last, hasSecondCast), "GELU's transpose under %s", name)
			assert.Equal(e, saved.losses, deferred.losses, name)
			e.sameState(name, saved.state, deferred.state)
		}
	}, onHopper, onGPU)
}
