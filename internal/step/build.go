package step

import (
	"errors"
	"fmt"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/ranks"
	"github.com/octocoral-ml/octocoral/internal/weights"
)

// build is a machine's hold on its parameters, and the plans that name them.
type build struct {
	*Setup
	scope     *program.Scope
	residents map[int]*weights.Resident // by node
	// moves has each resident's Moves when it was recorded.
	moves map[*weights.Resident]int
	// sums has the gradients that are added up in FP32, and stored in FP8.
	sums map[*weights.Resident]backend.Tensor
	// sharded are the weights that one rank updates for all.
	sharded []*weights.Resident
	reducer *ranks.Reducer

	// full is for the graph's own shapes, and short, in order of last use, for others. They
	// read and write the same copies and gradients, and share the arena if it is large enough.
	full  *Plan
	short []*Plan
	arena *backend.Buffer
	// gradients, unless it is nil, holds the large ones, and lends the passes their place.
	gradients *program.Slab
	// refresh casts all the weight copies that the passes read. It is nil if any are sharded.
	refresh *program.Program
	// recast has the copies that the end of each step rewrites.
	recast []*weights.Copy
}

func newBuild(s *Setup) (*build, error) {
	b := &build{
		Setup: s, scope: program.NewScope(backend.HeapOf(s.Device)), residents: map[int]*weights.Resident{},
		moves: map[*weights.Resident]int{}, sums: map[*weights.Resident]backend.Tensor{},
	}
	b.reducer = &ranks.Reducer{Link: s.Link, Scope: b.scope}
	if b.scope.Fail(b.checkMemory()); b.scope.Err() == nil {
		b.hold()
		b.placeSums()
	}
	if b.scope.Err() == nil {
		b.full = &Plan{scope: b.scope}
		b.record(b.full, nil)
	}
	if s.Link != nil {
		b.scope.Fail(b.agree())
	}
	if b.scope.Err() == nil {
		b.compile(b.full)
	}
	if err := b.scope.Err(); err != nil {
		return nil, errors.Join(err, b.scope.Close())
	}
	return b, nil
}

// first returns a pass that stands for all, in the gradients that it writes and the copies that it reads.
func (b *build) first() *lower.Pass { return b.full.passes[0].Pass }

// checkMemory refuses, before any of it is allocated, a model whose state cannot fit.
// It leaves out what is not known until the step is recorded, which is checked then.
func (b *build) checkMemory() error {
	var bytes int64
	for _, param := range b.Params {
		var storage weights.Storage
		each := 0
		if param.Trained && b.Solver != nil {
			storage, each = b.Solver.Storage(), b.Solver.MomentBytes(param.Param)
		}
		if param.Resident == nil {
			if each += storage.Weight.Format.Bits() / 8; param.Trained {
				each += storage.Grad.Format.Bits() / 8
			}
		}
		if b.sumsInFP32(param, storage) {
			each += 4
		}
		bytes += int64(each) * int64(param.Len())
	}
	if err := b.scope.Heap.CheckMemory(bytes); err != nil {
		return fmt.Errorf("the weights, gradients and moments: %w; %s", err, backend.ForMoments.Advice())
	}
	return nil
}

func (b *build) hold() {
	var trained []*weights.Resident
	for _, param := range b.Params {
		var storage *weights.Storage
		if b.Solver != nil && param.Trained {
			storage = new(b.Solver.Storage())
		}
		if resident := param.Hold(b.scope, storage); resident != nil {
			b.residents[param.Node], b.moves[resident] = resident, resident.Moves
			if param.Trained {
				trained = append(trained, resident)
			}
		}
	}
	if b.scope.Err() == nil {
		var err error
		b.gradients, err = weights.GatherGrads(trained)
		b.scope.Fail(err)
	}
}

// CopyBudget is the most trained weights whose delayed FP8 copies last between steps. Only tests change it.
var CopyBudget = 1 << 30

// castsWeights is lower.Settings.CastsWeights. Each micro-batch would cast again, and a rank may lack the master.
func (b *build) castsWeights() bool {
	count := 0
	for _, param := range b.Params {
		if param.Trained {
			count += param.Len()
		}
	}
	return count > CopyBudget && b.MicroBatches == 1 && b.Link == nil
}

// outdated reports whether a parameter has moved since the programs were recorded.
func (b *build) outdated() bool {
	for resident, moves := range b.moves {
		if resident.Param.Resident != resident || resident.Moves != moves && !b.shards(resident) {
			return true
		}
	}
	return false
}

// stale reports whether a weight has changed behind its copies' back.
func (b *build) stale() bool { return slices.ContainsFunc(b.first().Copies, (*weights.Copy).Stale) }

// redraw casts the stochastically rounded copies as their weights' latest updates
// did, so that training does not depend on when a machine was built.
func (b *build) redraw() error {
	for _, c := range b.first().Copies {
		if !c.Want.Stochastic() {
			continue
		}
		if err := c.Recast(&backend.Control{Draw: c.Of.Param.Draw}); err != nil {
			return err
		}
	}
	return nil
}

// noteCast records that all the copies were cast from the weights as they are.
func (b *build) noteCast() {
	for _, c := range b.first().Copies {
		c.Version = c.Of.Version
	}
}

// noteStep records a step's changes, which leave other machines' copies stale.
func (b *build) noteStep(solved bool, draw uint32) {
	if solved {
		for _, p := range b.first().Trained {
			p.Version++
			p.Param.Draw = draw
		}
	}
	for _, c := range b.recast {
		c.Of.Version++
	}
	b.noteCast()
}

// checkAccumulation reports a gradient that no longer holds this step's sum.
func (b *build) checkAccumulation() error {
	for _, p := range b.first().Trained {
		if p.Writer != b.scope {
			return fmt.Errorf("another machine overwrote the gradient of %s between two micro-batches, so the step starts again: finish one machine's step first", p.Name)
		}
	}
	return nil
}

// noteGradients records what a finished pass has left in the gradients.
func (b *build) noteGradients(last, poisoned bool) {
	for _, resident := range b.first().Trained {
		resident.Poisoned, resident.Writer, resident.Unrounded = poisoned, b.scope, b.sums[resident]
		if last {
			resident.Unrounded = backend.Tensor{}
		}
	}
}
