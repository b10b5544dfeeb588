package fp8_test

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/fp8"
	"github.com/octocoral-ml/octocoral/quant"
)

func ExampleQuantize() {
	x := []float32{
		1, -0.3, 7,
		0.001, 0.002, -0.003,
	}
	byRow := quant.Spec{Format: quant.E4M3, Block: quant.Block{Rows: 1}}
	q, err := fp8.Quantize(x, 2, 3, byRow)
	if err != nil {
		panic(err)
	}
	fmt.Printf("codes  % X\n", q.Codes)
	fmt.Printf("scales %.3g\n", q.BlockScales)
	fmt.Printf("values %.3g\n", q.Dequantize())
	// Output:
	// codes  68 DA 7E 71 79 FE
	// scales [0.0156 6.7e-06]
	// values [1 -0.312 7 0.000964 0.00193 -0.003]
}

// A sudden rise is clipped for one step, until the history has seen it.
func ExampleDelayed() {
	delayed, err := fp8.NewDelayed(quant.Spec{Format: quant.E4M3, History: quant.History{Length: 16}})
	if err != nil {
		panic(err)
	}
	for _, peak := range []float32{7, 28, 28} {
		q, err := delayed.Quantize([]float32{1, peak}, 1, 2)
		if err != nil {
			panic(err)
		}
		fmt.Println(q.Dequantize())
		delayed.Update()
	}
	// Output:
	// [1 7]
	// [1 7]
	// [1 28]
}

func ExampleAdd() {
	sum, err := fp8.Quantize([]float32{1, 2, 3}, 1, 3, quant.Spec{Format: quant.E4M3, Scale: quant.ScalePowerOfTwo})
	if err != nil {
		panic(err)
	}
	if err := fp8.Add(sum, []float32{0.5, -2, 100}, quant.BF16); err != nil {
		panic(err)
	}
	fmt.Println(sum.Dequantize(), sum.Amax, sum.Scale)
	// Output: [1.5 0 104] 103 0.25
}
