package simd

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/expr"
)

func TestOperationsMatchTheirDefinitions(t *testing.T) {
	inexact := map[expr.Op]float64{expr.Exp: 4e-7, expr.Log: 4e-7, expr.Sigmoid: 5e-7, expr.Tanh: 6e-7, expr.Erf: 1e-6}
	check := func() {
		random := rand.New(rand.NewPCG(1, 2))
		for op := expr.Round; op < expr.Ops; op++ {
			var args [4][125 * Block]float32
			for i := range len(args[0]) {
				draw := []func(*rand.Rand) float32{normal, hard, func(r *rand.Rand) float32 { return 25 * normal(r) }}[i%3]
				args[1][i], args[2][i], args[3][i] = draw(random), draw(random), draw(random)
			}
			compute(expr.Of(op, []*expr.Expr{expr.In(0), expr.In(1), expr.In(2)}[:op.Arity()]...).Steps(), args[0][:], args[1][:], args[2][:], args[3][:])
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

func compute(steps expr.Steps, dst []float32, inputs ...[]float32) {
	f := NewFormula(steps)
	registers := make([][]float32, len(f.Registers))
	for i, node := range f.Registers {
		if registers[i] = slices.Repeat([]float32{node.Value()}, len(dst)); node.Op == expr.Input {
			registers[i] = inputs[node.Index]
		}
	}
	registers[len(registers)-1] = dst
	f.Run(registers, len(dst))
}

// These operations are exact, so any slip in the use of a register or of the accumulator shows.
func TestRandomFormulas(t *testing.T) {
	ops := []expr.Op{expr.Add, expr.Sub, expr.Mul, expr.MulAdd, expr.Select, expr.Less, expr.Neg, expr.Round, expr.Max, expr.Sin}
	check := func() {
		random := rand.New(rand.NewPCG(3, 4))
		for range 2000 {
			nodes := []*expr.Expr{expr.Number(0.7), expr.In(0), expr.In(1)}
			for range 1 + random.IntN(14) {
				op := ops[random.IntN(len(ops))]
				args := make([]*expr.Expr, op.Arity())
				for i := range args {
					args[i] = nodes[max(random.IntN(len(nodes)), random.IntN(len(nodes)))]
				}
				nodes = append(nodes, expr.Of(op, args...))
			}
			steps := expr.Of(expr.Sub, nodes[len(nodes)-1], nodes[1]).Steps()
			var x, y, got [2 * Block]float32
			for i := range x {
				x[i], y[i] = normal(random), normal(random)
			}
			compute(steps, got[:], x[:], y[:])
			for _, i := range []int{0, Block + 9, 2*Block - 1} {
				want := steps.Evaluate(x[i], y[i])
				require.True(t, got[i] == want || got[i] != got[i] && want != want, "%v is %v, want %v", steps, got[i], want)
			}
		}
	}
	check()
	plainly(check)
}
