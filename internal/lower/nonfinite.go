package lower

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// A cast saturates an Inf, and FP4 has no NaN. So a cast that meets either sets one flag,
// and all results then count as NaN. Where each row has scales of its own, a frozen model
// can do better: it runs again with Settings.MarksRows, which puts the NaN back in its row.

// markRows returns, if rows are to be marked, NaN for each row of x that is not finite and +0 for the others.
func (r *Recorder) markRows(x, weight *Operand, all [3]uses) *Operand {
	alone := func(s quant.Spec) bool {
		return s.Format.Bits() > 8 || s.Block.Rows == 1 && s.Scale != quant.ScaleTwoLevel
	}
	input := all[weights.Input].asIs
	if !alone(input.Spec) || input.Simulate != (quant.Spec{}) || weight.Resident == nil && all[weights.Weight].asIs.quantized() {
		r.SharesScales = true
	}
	if !r.MarksRows || !input.quantized() {
		return nil
	}
	return r.reduce(r.apply(expr.Of(expr.Sub, first, first), Weak, written(r.tensor(x))), false, 1)
}

// marked subtracts each row's mark from its scales or, once it is widened, from its values.
func (r *Recorder) marked(f factor, marks *Operand) factor {
	if marks == nil {
		return f
	}
	f.Factor = r.widen(f, false, widened{})
	t := f.Codes
	if f.native {
		t = f.BlockScales
	}
	spoilt := r.apply(expr.Of(expr.Sub, first, second), Weak, written(t), r.spread(marks, 1, t.Cols))
	r.Emit(&backend.Cast{Source: spoilt.source(), Dense: t})
	return f
}
