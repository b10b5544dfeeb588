package cpu

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/reference"
)

func (p *program) recode(k *backend.Recode) {
	if k.Back {
		p.serial(func() { reference.Run(k, nil) }) // nothing but copies
		return
	}
	buffer := p.scratch.local(bandSize)
	for _, part := range k.Parts {
		codes, wire := column(part.Grad.Codes), column(part.Wire)
		p.eachBand(newBands(codes.Rows, 1, 1), func(w worker, r band) {
			factor := scaleOf(part.Grad.Scale) * reference.WireScale(part.Grad)
			simd.Encode(backend.Elements[byte](r.of(wire)), read(r.of(codes), w.floats(buffer)), factor, wire.Format)
		})
	}
}

func (p *program) sumShards(k *backend.SumShards) {
	out := column(k.Out)
	sums, buffer := p.scratch.local(bandSize), p.scratch.local(bandSize)
	p.eachBand(newBands(out.Rows, 1, 1), func(w worker, r band) {
		totals := w.floats(sums)[:r.rows]
		clear(totals)
		for row := range k.In.Rows {
			simd.Add(totals, totals, read(r.of(column(k.In.Slice(row, 1))), w.floats(buffer)))
		}
		simd.Encode(backend.Elements[byte](r.of(out)), totals, 1/k.Headroom, out.Format)
	})
}
