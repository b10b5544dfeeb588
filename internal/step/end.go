package step

import (
	"errors"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/ranks"
	"github.com/octocoral-ml/octocoral/internal/weights"
)

// recordEnd emits the solver's step, and recasts each copy whose weight or
// whose delayed scale moves with it.
func (b *build) recordEnd(last *pass) {
	solver, reducer, microBatches := b.Solver, b.reducer, b.MicroBatches
	var updated, rescaled []*weights.Copy
	for _, c := range last.Copies {
		if solver != nil && last.Trains(c.Of) {
			updated = append(updated, c)
		} else if b.Graph.Trains && c.Want.Delayed() {
			rescaled = append(rescaled, c)
		}
	}
	b.roundSums(last)
	if b.Link != nil && last.Scope.Err() == nil {
		last.Site = reductionSite
		reducer.Reduce(last.Builder, last.Trained)
		reducer.Vote(last.Builder, last.ReducedHistories)
		microBatches *= b.Link.Size
	}
	b.recast, last.Site = slices.Concat(updated, rescaled), "optimizer"
	switch {
	case solver == nil:
		last.UpdateHistories()
	case len(last.Trained) == 0:
		last.Scope.Fail(errors.New("the solver has nothing to update: call gorgonia.Grad with the parameters' nodes first"))
	case last.Scope.Err() == nil:
		solver.Record(last.Scope, last.Builder, weights.Step{Params: last.Trained, Copies: updated, Histories: last.Histories, MicroBatches: microBatches})
	}
	for _, c := range rescaled {
		c.Record(last.Builder, c.Of.Source(), backend.Gradient{})
	}
	if len(b.sharded) > 0 {
		ranks.Spread(last.Builder, b.Link, b.sharded, updated)
		reducer.Vote(last.Builder, nil) // a cast that only one rank made may have raised the flag
	}
}

// recordRefresh casts every copy that the passes read, unless its master is scattered.
func (b *build) recordRefresh() *program.Builder {
	refresh := new(program.Builder)
	for _, c := range b.first().Copies {
		if c.Of.CheckWhole() == nil {
			refresh.Site = "parameter " + c.Of.Name
			c.Record(refresh, c.Of.Source(), backend.Gradient{})
		}
	}
	return refresh
}
