package lower

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// dense returns o in memory, in FP32 or BF16.
func (r *Recorder) dense(o *Operand, format quant.Format) backend.Tensor {
	return r.cast(o, weights.Want{Dense: true, DenseFormat: format}, scaling{}, backend.Gradient{}).Dense
}

// tensor returns o in memory, in its own format. From then on, o is a view of that.
func (r *Recorder) tensor(o *Operand) backend.Tensor {
	t := r.dense(o, o.Format())
	o.storedIn(t)
	return t
}

// scaling is what a quantizer needs to know about the tensor that it casts.
type scaling struct {
	role      weights.Role
	histories *weights.Histories
	// observe says that this cast counts toward the history.
	observe bool
	// reduce is quant.Recipe.ReduceAmax, where that applies.
	reduce bool
	// namesakes is the call's.
	namesakes int
}

// cast returns the wanted forms of o, and fills sums if it is present. A weight
// under a VM gives its persistent copies; anything else is cast here and now.
func (r *Recorder) cast(o *Operand, want weights.Want, how scaling, sums backend.Gradient) weights.Forms {
	simulated := want.Simulate != quant.Spec{}
	memory, inMemory := o.stored(want.DenseFormat)
	if inMemory = inMemory && want.Dense && !simulated; inMemory {
		want.Dense, want.DenseFormat = false, 0
	}
	want.Observe = how.observe && want.Delayed()
	rows, cols := o.matrix()
	var forms weights.Forms
	switch {
	case want == weights.Want{} && !sums.Present():
	case o.Resident != nil:
		held := o.Resident.Hold(r.Scope, want, func(scope *program.Scope) weights.Forms {
			return r.layOut(scope, want, how, rows, cols)
		})
		if !r.hasCopy[held] {
			r.Copies, r.hasCopy[held] = append(r.Copies, held), true
		}
		forms = held.Forms
	default:
		forms = r.layOut(r.Scope, want, how, rows, cols)
		forms.Record(r.Builder, o.source(), sums)
		if want.Dense && !simulated && want.DenseFormat == o.Format() {
			o.storedIn(forms.Dense)
		}
	}
	if inMemory {
		forms.Dense = memory
	}
	for _, target := range forms.Targets() {
		if how.observe && target.History.Present() && !r.hasHistory[target.History] {
			r.hasHistory[target.History] = true
			r.Histories = append(r.Histories, backend.HistoryState{Spec: target.Spec, History: target.History, KeepPending: o.Resident != nil})
			if how.reduce {
				r.ReducedHistories = append(r.ReducedHistories, target.History)
			}
		}
	}
	return forms
}

func (r *Recorder) layOut(scope *program.Scope, want weights.Want, how scaling, rows, cols int) weights.Forms {
	forms := weights.NewForms(want, rows, cols)
	for i, target := range forms.Targets() {
		if target.Spec.Rounding == quant.RoundStochastic {
			key := r.Site
			if how.namesakes > 0 && (r.Alone || how.role != weights.Gradient) {
				key = fmt.Sprint(key, "\x00", how.namesakes)
			}
			target.Stream = weights.Stream(key, 16*r.streams[r.Site]+4*int(how.role)+i)
			if r.Link != nil && how.role != weights.Weight {
				target.Stream += uint32(r.Link.Rank) << 16 // so that the ranks' rounding errors average out
			}
		}
		if s := target.Spec; how.reduce && target.Present() && s.Block == (quant.Block{}) && s.Scale <= quant.ScalePowerOfTwo && s.History.Length == 0 {
			target.Ranks = r.Link
		}
		if target.Spec.History.Length > 0 {
			target.History = how.histories.Hold(scope, how.role, target.Spec)
			target.Observe = want.Observe
			if !want.Observe && !target.Spec.History.WarmUp {
				// Evaluation never updates a history, so it would scale by 1 for ever.
				target.Spec.History = quant.History{Length: 1, WarmUp: true}
			}
		}
	}
	if how.role == weights.Gradient {
		r.streams[r.Site]++
	}
	return forms
}
