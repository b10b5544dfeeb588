package plan

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// stored is a backend.Packed that is FP32, or has one scale. If a kernel rewrites that
// scale, measured is where its measuring launch leaves the amax.
type stored struct {
	backend.Packed
	measured backend.Tensor
}

// rewritten returns a weight or a moment that a kernel updates.
func (p *plan) rewritten(state backend.Packed) stored {
	if !state.Scale.Present() {
		return stored{Packed: state}
	}
	return stored{state, p.zeroed(quant.FP32, 1, 2)}
}

type storedArgs struct {
	codes    uint64 `c:"void*"`
	scale    uint64 `c:"float*"`
	measured uint64 `c:"struct Measured*"`
}

func (s stored) args() storedArgs {
	return storedArgs{address(s.Codes), address(s.Scale), address(s.measured)}
}

// tileArgs is one block's work: a tensor's place in its table, and a tile of it.
type tileArgs struct{ tensor, number uint32 }

// tiledTensor is one of the many that a launch takes, a tile to a block. Its args wait for the tensors' places.
type tiledTensor[A any] struct {
	shape backend.Tensor
	args  func() A
	// measure asks for a measuring launch, and keepPatch is weight.cuh's. A batch's tensors agree on both.
	measure, keepPatch bool
}

// tiledBatch is a batch's tables on the device.
type tiledBatch struct {
	tensors, tiles backend.Tensor
	grid           geometry
}

func tablesOf[A any](p *plan, members []tiledTensor[A]) tiledBatch {
	var tiles []tileArgs
	for i, t := range members {
		p.size32(max(t.shape.Rows, t.shape.Cols))
		for number := range tiled(t.shape).grid.x {
			tiles = append(tiles, tileArgs{uint32(i), uint32(number)})
		}
	}
	return tiledBatch{
		tensors: tableOf(p, len(members), func(i int) A { return members[i].args() }),
		tiles:   tableOf(p, len(tiles), func(i int) tileArgs { return tiles[i] }),
		grid:    line(len(tiles), tileThreads),
	}
}

// launchUpdates starts an entry point that takes the two tables and then args: twice, where it must measure first.
func launchUpdates[A any](p *plan, entry string, work batches[tiledTensor[A]], args ...any) {
	for _, b := range work {
		t, first := tablesOf(p, b.members), b.members[0]
		for _, measure := range passes(first.measure) {
			settings := slices.Concat(b.settings, defines("MEASURE", measure, "KEEP_PATCH", measure && first.keepPatch))
			p.launch(variant{"optimizer/" + entry + ".cu", entry, settings}, t.grid, append([]any{t.tensors, t.tiles}, args...)...)
		}
	}
}

// passes returns MEASURE for each launch of an update.
func passes(measure bool) []bool {
	if measure {
		return []bool{true, false}
	}
	return []bool{false}
}

// update is a backend.WeightUpdate, with the memory that its launches need.
type update struct {
	backend.WeightUpdate
	weight  stored
	targets *targets
}

func (p *plan) newUpdate(u backend.WeightUpdate) update {
	return update{u, p.rewritten(u.Weight), p.newTargets(u.Rows, u.Cols)}
}

// defines are weight.cuh's, for a kernel that also reads or writes others.
func (u update) defines(others ...backend.Tensor) []string {
	all := append([]backend.Tensor{u.Weight.Codes, u.Dense, u.Rows.Codes, u.Cols.Codes}, others...)
	return slices.Concat(u.targets.defines(), defines("WEIGHT", u.Weight.Codes.Format, "ALIGNED", aligned(all...)))
}

func (u update) measure() bool { return u.Weight.Scale.Present() || u.targets.measure() }

type updateArgs struct {
	weight           storedArgs
	dense            uint64 `c:"void*"`
	rows, cols       uint32
	rateScale, decay float32
	stream           uint32
	denseFormat      int32
	targets          [2]targetArgs
}

func (u update) args() updateArgs {
	return updateArgs{
		weight: u.weight.args(), dense: address(u.Dense), rows: uint32(u.Weight.Codes.Rows), cols: uint32(u.Weight.Codes.Cols),
		rateScale: u.RateScale, decay: u.Decay, stream: u.Stream, denseFormat: int32(u.Dense.Format), targets: u.targets.args(),
	}
}

type adamArgs struct {
	update              updateArgs
	grad, first, second storedArgs
}

func (p *plan) adamW(k *backend.AdamW) {
	var work batches[tiledTensor[adamArgs]]
	for _, t := range k.Tensors {
		u, first, second := p.newUpdate(t.WeightUpdate), p.rewritten(t.M), p.rewritten(t.V)
		formats := defines("GRAD", t.Grad.Codes.Format, "FIRST", t.M.Codes.Format, "SECOND", t.V.Codes.Format)
		work.add(slices.Concat(u.defines(t.Grad.Codes, t.M.Codes, t.V.Codes), formats), tiledTensor[adamArgs]{
			shape:   t.Weight.Codes,
			args:    func() adamArgs { return adamArgs{u.args(), stored{Packed: t.Grad}.args(), first.args(), second.args()} },
			measure: u.measure() || t.M.Scale.Present() || t.V.Scale.Present(), keepPatch: u.targets.measureBlocks(),
		})
	}
	launchUpdates(p, "adamw", work, k.Beta1, k.Beta2, k.Epsilon, k.Seed, p.control)
}
