package plan

import (
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

func (p *plan) measure(k *backend.Measure) {
	const tallyWords = 10 // measure.cu's Tally
	q, rounded, g := k.Quantized, k.Rounded.Codes, tiled(k.Original)
	ceiling := float32(math.Inf(1))
	if q.Present() {
		ceiling = q.Spec.Format.Max() * backend.SaturationSlack
	}
	tallies := p.scratch(quant.FP32, g.grid.x, tallyWords)
	settings := defines("ORIGINAL", k.Original.Format, "ROUNDED", rounded.Format, "FACTORS", optionalFormat(q.BlockScales),
		"TRANSPOSED", k.Transposed, "HADAMARD", rotationOf(q.Spec), "ALIGNED", aligned(k.Original, rounded))
	p.launchSized(variant{"quantizers/measure.cu", "measure_tiles", settings}, g, k.Original.Rows, k.Original.Cols, k.Original, rounded, k.Rounded.Scale,
		q.BlockScales, sideShift(q.Spec.Block.Rows), sideShift(q.Spec.Block.Cols), q.Scale, ceiling, q.Spec.Seed, p.control, tallies)
	p.launch(variant{"quantizers/measure.cu", "measure_finish", settings}, line(1, tileThreads), tallies, g.grid.x, rounded.Len(), k.Out)
}
