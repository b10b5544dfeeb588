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
		first, m := p.rewritten(t.M), t.M.Codes
		work.add(defines("GRAD", t.Grad.Codes.Format, "FIRST", m.Format, "ALIGNED", aligned(t.Grad.Codes, m, t.X)), tiledTensor[momentumArgs]{
			shape: t.X, measure: t.M.Scale.Present(),
			args: func() momentumArgs {
				return momentumArgs{stored{Packed: t.Grad}.args(), first.args(), address(t.X), uint32(m.Rows), uint32(m.Cols), uint32(t.X.Rows), uint32(t.X.Cols)}
			},
		})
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

type muonArgs struct {
	update updateArgs
	x      uint64 `c:"const void*"`
	xCols  uint32
	gain   float32
}

func (p *plan) muon(k *backend.Muon) {
	var work batches[tiledTensor[muonArgs]]
	for _, t := range k.Tensors {
		u := p.newUpdate(t.WeightUpdate)
		work.add(u.defines(t.X), tiledTensor[muonArgs]{
			shape:   t.Weight.Codes,
			args:    func() muonArgs { return muonArgs{u.args(), address(t.X), uint32(t.X.Cols), t.Gain} },
			measure: u.measure(), keepPatch: u.targets.measureBlocks(),
		})
	}
	launchUpdates(p, "muon", work, k.Seed, p.control)
}
