package fp4_test

import (
	"fmt"
	"math"

	"github.com/octocoral-ml/octocoral/fp4"
	"github.com/octocoral-ml/octocoral/quant"
)

// One outlier flushes the rest of its row to zero, unless it is clamped and kept
// apart.
func ExampleQuantize() {
	x := make([]float32, 200)
	for i := range x {
		x[i] = float32(math.Sin(float64(i)))
	}
	x[0] = 100

	for _, outliers := range []quant.Outliers{{}, {Quantile: 0.99}, {Quantile: 0.99, Compensate: true}} {
		q, err := fp4.Quantize(x, 1, len(x), quant.Spec{Format: quant.E2M1, Block: quant.Block{Rows: 1}, Outliers: outliers})
		if err != nil {
			panic(err)
		}
		fmt.Printf("%.2f in %d bytes\n", q.Dequantize()[:4], q.Bytes())
	}
	// Output:
	// [100.00 0.00 0.00 0.00] in 104 bytes
	// [1.00 1.00 1.00 0.17] in 104 bytes
	// [100.00 1.00 1.00 0.17] in 116 bytes
}

// A weight's gradient counts most where a small change would flip its code.
func ExampleSlope() {
	for _, y := range []float32{0, 0.125, 0.25, 0.5} {
		fmt.Printf("%.3f: %.3f\n", y, fp4.Slope(y, quant.E2M1, quant.Estimator{K: 5, Cap: 3}))
	}
	// Output:
	// 0.000: 0.200
	// 0.125: 0.348
	// 0.250: 3.000
	// 0.500: 0.200
}
