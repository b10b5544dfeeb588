package simd

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/expr"
)

func TestOperationsMatchTheirDefinitions(t *testing.T) {
	inexact := map[expr.Op]float64{expr.Exp: 4e-7, expr.Log: 4e-7, expr.Sigmoid: 5e-7, expr.Tanh: 6e-7, expr.Erf: 1e-6}
	check := func() {
		random := rand.New(rand.NewPCG(1, 2))
		for op := expr.Add; op < expr.Ops; op++ {
			var args [4][8003]float32
			for i := range len(args[0]) {
				draw := []func(*rand.Rand) float32{normal, hard, func(r *rand.Rand) float32 { return 25 * normal(r) }}[i%3]
				args[1][i], args[2][i], args[3][i] = draw(random), draw(random), draw(random)
			}
			Apply(op, args[0][:], args[1][:], args[2][:], args[3][:])
			for i, got := range args[0] {
				want := op.Apply(args[1][i], args[2][i], args[3][i])
				// An exponential may lose what is below the least normal number.
				near := inexact[op] > 0 && math.Abs(float64(got-want)) <= inexact[op]*math.Abs(float64(want))+0x1p-126
				require.True(t, got == want || got != got && want != want || near,
					"%v(%v, %v, %v) is %v, want %v", op, args[1][i], args[2][i], args[3][i], got, want)
			}
		}
	}
	check()
	plainly(check)
}
