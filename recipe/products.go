package recipe

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/quant"
)

// The products, in the order of productNames.
const (
	fprop = iota
	dgrad
	wgrad
)

var productNames = [...]string{fprop: "fprop", dgrad: "dgrad", wgrad: "wgrad"}

// combine takes each product from its own recipe. The estimator corrects for the
// forward weight's rounding, so it comes with fprop.
func combine(from [3]quant.Recipe) (quant.Recipe, error) {
	r := from[fprop]
	r.InputGrad, r.WeightGrad = from[dgrad].InputGrad, from[wgrad].WeightGrad
	r.ReduceAmax = r.ReduceAmax || from[dgrad].ReduceAmax || from[wgrad].ReduceAmax
	for _, second := range []struct {
		product         int
		operand         *quant.Operand
		meant, nowFirst quant.Operand
	}{
		{dgrad, &r.InputGrad.B, from[dgrad].Forward.B, r.Forward.B},
		{wgrad, &r.WeightGrad.A, from[wgrad].InputGrad.A, r.InputGrad.A},
		{wgrad, &r.WeightGrad.B, from[wgrad].Forward.A, r.Forward.A},
	} {
		if second.nowFirst.Spec.Hadamard {
			second.operand.Requantize = false // rotated values are not the tensor's
		}
		if !second.operand.Reuse || second.meant == second.nowFirst {
			continue
		}
		if second.meant.Simulate != (quant.Spec{}) {
			return r, fmt.Errorf("%s reuses simulated FP4 values, which only its own recipe's fprop makes: give both one recipe", productNames[second.product])
		}
		*second.operand = castOfItsOwn(second.meant.Spec)
	}
	return r, r.Validate()
}

// castOfItsOwn stands in for the reuse of a cast that is no longer made. The same blocks
// give the same values, but fitted ones can only run along the contracted axis.
func castOfItsOwn(first quant.Spec) quant.Operand {
	if !first.FitScales {
		first.Block = quant.Block{Rows: first.Block.Cols, Cols: first.Block.Rows}
	}
	return quant.Operand{Spec: first}
}
