package plan

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

type momentumArgs struct {
	grad, first              storedArgs
	x                        uint64 `c:"void*"`
	rows, cols, xRows, xCols uint32
}

func (p *plan) momentum(k *backend.Momentum) {
	var work batches[tiledTensor[momentumArgs]]
	for _, t := range k.Tensors {
		first, all := p.rewritten(t.M), []backend.Tensor{t.Grad.Codes, t.M.Codes}
		for _, part := range t.Parts {
			all = append(all, part.X)
		}
		// The parts share the moment's amax, so they must be in one batch.
		settings := defines("GRAD", t.Grad.Codes.Format, "FIRST", t.M.Codes.Format, "ALIGNED", aligned(all...))
		for _, part := range t.Parts {
			grad, m, x := stored{Packed: t.Grad}, first, part.X
			grad.Codes, m.Codes = grad.Codes.Slice(part.First, part.Rows), m.Codes.Slice(part.First, part.Rows)
			work.add(settings, tiledTensor[momentumArgs]{
				shape: x, measure: t.M.Scale.Present(),
				args: func() momentumArgs {
					return momentumArgs{grad.args(), m.args(), address(x), uint32(part.Rows), uint32(m.Codes.Cols), uint32(x.Rows), uint32(x.Cols)}
				},
			})
		}
	}
	for _, b := range work {
		entry := func(name string, measure bool) variant {
			return variant{"optimizer/momentum.cu", name, slices.Concat(b.settings, defines("MEASURE", measure))}
		}
		t := tablesOf(p, b.members)
		squares := p.scratch(quant.FP32, t.grid.grid.x, 1)
		for _, measure := range passes(b.members[0].measure) {
			p.launch(entry("momentum", measure), t.grid, t.tensors, t.tiles, k.Beta, squares, p.control)
		}
		p.launch(entry("momentum_normalize", false), t.grid, t.tensors, t.tiles, squares, float32(backend.LeastMuonNorm), p.control)
	}
}

type muonPartArgs struct {
	x                  uint64 `c:"const void*"`
	first, rows, xCols uint32
	gain               float32
}

type muonArgs struct {
	update              updateArgs
	firstPart, lastPart uint32 // in the table of all parts
}

func (p *plan) muon(k *backend.Muon) {
	var work batches[tiledTensor[muonArgs]]
	var parts []backend.MuonPart
	for _, t := range k.Tensors {
		u, first := p.newUpdate(t.WeightUpdate), len(parts)
		var directions []backend.Tensor
		for _, part := range t.Parts {
			parts, directions = append(parts, part), append(directions, part.X)
		}
		work.add(u.defines(directions...), tiledTensor[muonArgs]{
			shape:   t.Weight.Codes,
			args:    func() muonArgs { return muonArgs{u.args(), uint32(first), uint32(first + len(t.Parts) - 1)} },
			measure: u.measure(), keepPatch: u.targets.measureBlocks(),
		})
	}
	table := tableOf(p, len(parts), func(i int) muonPartArgs {
		part := parts[i]
		return muonPartArgs{address(part.X), uint32(part.First), uint32(part.Rows), uint32(part.X.Cols), part.Gain}
	})
	launchUpdates(p, "muon", work, table, k.Seed, p.control)
}
