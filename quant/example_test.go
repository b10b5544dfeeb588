package quant_test

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/quant"
)

func ExampleFormat_Round() {
	for _, format := range []quant.Format{quant.BF16, quant.E4M3, quant.E5M2, quant.E2M1} {
		fmt.Println(format, format.Round(2.7), format.Round(0.001), format.Round(1000))
	}
	// Output:
	// BF16 2.703125 0.0009994507 1000
	// E4M3 2.75 0.001953125 448
	// E5M2 2.5 0.0009765625 1024
	// E2M1 3 0 6
}

// A recipe of one's own: E4M3 by row in the forward product, and BF16 in the
// backward ones.
func ExampleRecipe() {
	byRow := quant.Operand{Spec: quant.Spec{Format: quant.E4M3, Block: quant.Block{Rows: 1}}}
	bf16 := quant.Operand{Spec: quant.Spec{Format: quant.BF16}}
	r := quant.Recipe{
		Forward:    quant.GEMM{A: byRow, B: byRow},
		InputGrad:  quant.GEMM{A: bf16, B: bf16},
		WeightGrad: quant.GEMM{A: quant.Operand{Reuse: true}, B: bf16},
	}
	fmt.Println(r.Validate())

	r.Estimator = quant.Estimator{K: 5, Cap: 3}
	fmt.Println(r.Validate())
	// Output:
	// <nil>
	// the gradient estimator (DGE) needs FP4 weights, not E4M3
}
