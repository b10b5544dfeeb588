package plan

import (
	"errors"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// add plans one kernel.
func (p *plan) add(k backend.Kernel) {
	if p.awaitsSums(k) {
		p.addUpSums(p.kernels)
	}
	switch k := k.(type) {
	case *backend.MatMul:
		p.matMul(k)
	case *backend.Chain:
		p.chain(k)
	case *backend.BatchedMatMul:
		p.batchedMatMul(k)
	case *backend.Attention, *backend.AttentionBackward:
		p.attention(withGradients(k), attentionCast{})
	case *backend.CachedAttention:
		p.cachedAttention(k)
	case *backend.Cast:
		p.cast(k)
	case *backend.Widen:
		p.widen(k)
	case *backend.AddFP8:
		p.addFP8(k)
	case *backend.UpdateHistories:
		p.updateHistories(k)
	case *backend.Measure:
		p.measure(k)
	case *backend.NormBackward:
		p.normBackward(k)
	case *backend.Embed:
		p.embed(k)
	case *backend.EmbedBackward:
		p.embedBackward(k)
	case *backend.CrossEntropy:
		p.crossEntropy(k)
	case *backend.Largest:
		p.largest(k)
	case *backend.Scatter:
		p.scatter(k)
	case *backend.Reduce:
		p.reduce(k)
	case *backend.Estimate:
		p.estimate(k)
	case *backend.GradNorm:
		p.gradNorm(k)
	case *backend.AdamW:
		p.adamW(k)
	case *backend.Momentum:
		p.momentum(k)
	case *backend.Muon:
		p.muon(k)
	case *backend.Exchange:
		p.exchange(k)
	case *backend.Aside:
		p.aside(k)
	case *backend.Join:
		p.join(p.kernels)
	case *backend.Recode:
		p.recode(k)
	case *backend.SumShards:
		p.sumShards(k)
	default:
		p.fail(errors.New("it has no CUDA implementation"))
	}
}
