package simd

import "github.com/octocoral-ml/octocoral/internal/expr"

// routine computes an operation on whole vectors, and returns how many elements that was.
type routine func(dst, x, y, z []float32) int

func ofOne(f func(dst, x []float32) int) routine {
	return func(dst, x, _, _ []float32) int { return f(dst, x) }
}

func ofTwo(f func(dst, x, y []float32) int) routine {
	return func(dst, x, y, _ []float32) int { return f(dst, x, y) }
}

// routines leaves the rare operations to their definitions.
var routines = [expr.Ops]routine{
	expr.Add: ofTwo(addAVX2), expr.Sub: ofTwo(subtractAVX2), expr.Mul: ofTwo(multiplyAVX2), expr.Div: ofTwo(divideAVX2),
	expr.MulAdd: mulAddAVX2, expr.Select: chooseAVX2, expr.Min: ofTwo(leastAVX2), expr.Max: ofTwo(greatestAVX2),
	expr.Less: ofTwo(lessAVX2), expr.LessEqual: ofTwo(lessEqualAVX2), expr.Equal: ofTwo(equalAVX2),
	expr.Neg: ofOne(negateAVX2), expr.Abs: ofOne(absAVX2), expr.Floor: ofOne(floorAVX2), expr.Sqrt: ofOne(sqrtAVX2),
	expr.Exp: ofOne(exponentialAVX2), expr.Log: ofOne(logAVX2),
	expr.Sigmoid: ofOne(sigmoidAVX2), expr.Tanh: ofOne(tanhAVX2), expr.Erf: ofOne(erfAVX2),
}

// Apply computes one operation of a formula. It ignores the
// values of the arguments that the operation does not take.
func Apply(op expr.Op, dst, x, y, z []float32) {
	done := 0
	if op == expr.Round {
		RoundBF16(dst, x)
		return
	} else if vectors := routines[op]; vectors != nil {
		done = vectors(dst, x, y, z)
	}
	if done < len(dst) {
		applyPlainly(op, dst[done:], x[done:], y[done:], z[done:])
	}
}

// applyPlainly spells out what GELU and its gradient are made of, for processors with no routines.
func applyPlainly(op expr.Op, dst, x, y, z []float32) {
	switch op {
	case expr.Add:
		Add(dst, x, y)
	case expr.Mul:
		Multiply(dst, x, y)
	case expr.Sub:
		for i := range dst {
			dst[i] = x[i] - y[i]
		}
	case expr.MulAdd:
		for i := range dst {
			dst[i] = float32(expr.FusedMulAdd(float64(x[i]), float64(y[i]), float64(z[i])))
		}
	case expr.Sigmoid:
		for i := range dst {
			dst[i] = 1 / (1 + exp(-x[i]))
		}
	default:
		for i := range dst {
			dst[i] = op.Apply(x[i], y[i], z[i])
		}
	}
}
