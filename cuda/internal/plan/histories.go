package plan

import (
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// historyArgs is one history to update. Its limit is the format's largest value, less the margin.
type historyArgs struct {
	history                                     uint64 `c:"struct History*"`
	length, mostRecent, powerOfTwo, keepPending int32
	limit, epsilon                              float32
}

func (p *plan) updateHistories(k *backend.UpdateHistories) {
	if len(k.States) == 0 {
		return
	}
	states := tableOf(p, len(k.States), func(i int) historyArgs {
		state, spec := k.States[i], k.States[i].Spec
		return historyArgs{
			history: address(state.History), length: int32(spec.History.Length), mostRecent: flag(spec.History.MostRecent),
			powerOfTwo: flag(spec.Scale == quant.ScalePowerOfTwo), keepPending: flag(state.KeepPending),
			limit: float32(math.Ldexp(float64(spec.Format.Max()), -spec.History.Margin)), epsilon: spec.Epsilon,
		}
	})
	p.launch(variant{"quantizers/histories.cu", "update_histories", nil}, line(len(k.States), 1024), states, p.control)
}
