package lower

import (
	"fmt"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/internal/numeric"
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
	// bound, if set, is a scalar that no element's magnitude exceeds.
	bound *Operand
}

// scalings notes that a call, whose second input is its weight, uses a recipe. It returns each role's scaling.
func (r *Recorder) scalings(c *Call, recipe quant.Recipe) (all [3]scaling) {
	r.Recipes = append(r.Recipes, recipe)
	for i := range all {
		role := weights.Role(i)
		all[i] = scaling{role: role, histories: c.Histories, observe: r.Training, namesakes: c.Namesakes}
		all[i].reduce = recipe.ReduceAmax && r.Link != nil && role != weights.Weight
		if param := c.inputs[1].Param; param != nil {
			all[i].histories = &param.Histories
		}
	}
	return all
}

// scalesByOneAmax reports whether a spec has one scale, which follows from the whole tensor's amax.
func scalesByOneAmax(s quant.Spec) bool {
	return s.Block == quant.Block{} && s.Scale <= quant.ScalePowerOfTwo
}

// takesFixedScale reports whether a spec is FP8 under one scale, which a bound can decide in place of an amax.
func takesFixedScale(s quant.Spec) bool {
	return s.Format.Bits() == 8 && scalesByOneAmax(s) && !s.Hadamard
}

// fixedHistory returns a history that no step updates, whose scale takes a bound to a format's largest value.
func (r *Recorder) fixedHistory(bound *Operand, format quant.Format) backend.Tensor {
	key := fixedScale{bound, format}
	if _, made := r.fixedScales[key]; !made {
		const most = 0x1p126 // for a bound of zero
		scale := expr.Of(expr.Min, expr.Of(expr.Div, expr.Number(float64(format.Max())), expr.Of(expr.Abs, first)), expr.Number(most))
		length := len(numeric.NewHistory(quant.Spec{History: quant.History{Length: 1}}))
		r.fixedScales[key] = r.tensor(r.apply(scale, FP32, r.filled(bound, tensor.Shape{length})))
	}
	return r.fixedScales[key]
}

type fixedScale struct {
	bound  *Operand
	format quant.Format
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
	castsHere := r.CastsWeights && want.Delayed() && !want.Dense && !simulated
	// A copy would have the signs of the pass before.
	persistent := o.Resident != nil && !castsHere && !want.Cols.RandomSigns
	switch {
	case want == weights.Want{} && !sums.Present():
	case persistent:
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
			r.Histories = append(r.Histories, backend.HistoryState{Spec: target.Spec, History: target.History, KeepPending: persistent})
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
		if s := target.Spec; how.reduce && target.Present() && scalesByOneAmax(s) && s.History.Length == 0 {
			target.Ranks = r.Link
		}
		if s := target.Spec; how.bound != nil && takesFixedScale(s) {
			target.Spec.History, target.History = quant.History{Length: 1}, r.fixedHistory(how.bound, s.Format)
		} else if s.History.Length > 0 {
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
