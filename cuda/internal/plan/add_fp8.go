package plan

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

func (p *plan) addFP8(k *backend.AddFP8) {
	const runsEach = 4
	sum, addend := flatten(k.Sum.Codes), flatten(k.Addend)
	settings := defines("FORMAT", sum.Format, "ADDEND", addend.Format, "ALIGNED", aligned(sum, addend))
	g := line(blocksFor(sum.Cols, tileThreads*runsEach*runLength), tileThreads)
	handover := p.zeroed(quant.FP32, 1, 2)
	p.launch(variant{"quantizers/add_fp8.cu", "add_fp8_measure", settings}, g, sum.Cols, sum, k.Sum.Scale, addend, handover, p.control)
	p.launch(variant{"quantizers/add_fp8.cu", "add_fp8_write", settings}, g, sum.Cols, sum, k.Sum.Scale, addend, handover)
}
