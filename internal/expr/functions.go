package expr

import "math"

// GELU returns x/2 * (1 + tanh(u)), with u = sqrt(2/π) * (x + 0.044715 x³). That is
// x * sigmoid(2u), which does not cancel for a negative x.
func GELU(x *Expr) *Expr {
	const linear = 2 * math.Sqrt2 / math.SqrtPi
	twoU := Of(Mul, x, Of(MulAdd, Of(Mul, Number(0.044715*linear), x), x, Number(linear)))
	return Of(Mul, x, Of(Sigmoid, twoU))
}

// ExactGELU returns x/2 * (1 + erf(x/√2)).
func ExactGELU(x *Expr) *Expr {
	return Of(Mul, x, Of(MulAdd, Of(Erf, Of(Mul, x, Number(1/math.Sqrt2))), Number(0.5), Number(0.5)))
}

// SiLU returns x * sigmoid(x).
func SiLU(x *Expr) *Expr { return Of(Mul, x, Of(Sigmoid, x)) }

// SwiGLU returns SiLU(gate) * up.
func SwiGLU(gate, up *Expr) *Expr { return Of(Mul, SiLU(gate), up) }

// Softplus returns log(1 + exp(x)), in a form that does not overflow.
func Softplus(x *Expr) *Expr {
	return Of(Add, Of(Max, x, zero), Of(Log1p, Of(Exp, Of(Neg, Of(Abs, x)))))
}

// Sign returns -1, 0 or 1.
func Sign(x *Expr) *Expr { return Of(Sub, Of(Less, zero, x), Of(Less, x, zero)) }
