package expr

import "math"

var zero, one = Number(0), Number(1)

// slopes has, for each operation y(a, b, c), its derivative by each argument. An
// operation that is not here is a step function, or is a case of Derivative.
var slopes = map[Op]func(y, a, b *Expr) []*Expr{
	Round:  func(_, _, _ *Expr) []*Expr { return []*Expr{one} },
	Add:    func(_, _, _ *Expr) []*Expr { return []*Expr{one, one} },
	Sub:    func(_, _, _ *Expr) []*Expr { return []*Expr{one, Number(-1)} },
	Mul:    func(_, a, b *Expr) []*Expr { return []*Expr{b, a} },
	Div:    func(y, _, b *Expr) []*Expr { return []*Expr{Of(Div, one, b), Of(Div, Of(Neg, y), b)} },
	MulAdd: func(_, a, b *Expr) []*Expr { return []*Expr{b, a, one} },
	Pow: func(y, a, b *Expr) []*Expr { // both have the limit 0 where the formula is 0 * Inf
		return []*Expr{Of(Select, b, Of(Mul, b, Of(Pow, a, Of(Sub, b, one))), zero), Of(Select, y, Of(Mul, y, Of(Log, a)), zero)}
	},
	Neg:     func(_, _, _ *Expr) []*Expr { return []*Expr{Number(-1)} },
	Abs:     func(_, a, _ *Expr) []*Expr { return []*Expr{Sign(a)} },
	Sqrt:    func(y, _, _ *Expr) []*Expr { return []*Expr{Of(Div, Number(0.5), y)} },
	Exp:     func(y, _, _ *Expr) []*Expr { return []*Expr{y} },
	Expm1:   func(_, a, _ *Expr) []*Expr { return []*Expr{Of(Exp, a)} },
	Log:     func(_, a, _ *Expr) []*Expr { return []*Expr{Of(Div, one, a)} },
	Log1p:   func(_, a, _ *Expr) []*Expr { return []*Expr{Of(Div, one, Of(Add, one, a))} },
	Sin:     func(_, a, _ *Expr) []*Expr { return []*Expr{Of(Cos, a)} },
	Cos:     func(_, a, _ *Expr) []*Expr { return []*Expr{Of(Neg, Of(Sin, a))} },
	Tanh:    func(y, _, _ *Expr) []*Expr { return []*Expr{Of(MulAdd, Of(Neg, y), y, one)} },
	Sigmoid: func(y, _, _ *Expr) []*Expr { return []*Expr{Of(Mul, y, Of(Sub, one, y))} },
	Erf: func(_, a, _ *Expr) []*Expr {
		return []*Expr{Of(Mul, Number(2/math.SqrtPi), Of(Exp, Of(Mul, Of(Neg, a), a)))}
	},
}

// Derivative returns de/d(input). It works from the input up, so that a selection
// picks between whole derivatives: a NaN in the branch that is not taken stays there.
func (e *Expr) Derivative(input int) *Expr {
	done := map[*Expr]*Expr{}
	var of func(*Expr) *Expr
	derive := func(y *Expr) *Expr {
		a, b, c := y.Args[0], y.Args[1], y.Args[2]
		switch {
		case y.Op == Input && y.Index == input:
			return one
		case y.Op == Min:
			return selected(Of(LessEqual, a, b), of(a), of(b))
		case y.Op == Max:
			return selected(Of(Less, b, a), of(a), of(b))
		case y.Op == Select:
			return selected(a, of(b), of(c))
		case slopes[y.Op] == nil:
			return zero
		}
		sum := zero
		for i, slope := range slopes[y.Op](y, a, b) {
			if inner := of(y.Args[i]); !inner.Is(0) && sum.Is(0) {
				sum = Of(Mul, slope, inner)
			} else if !inner.Is(0) {
				sum = Of(Add, Of(Mul, slope, inner), sum)
			}
		}
		return sum
	}
	of = func(y *Expr) *Expr {
		if done[y] == nil {
			done[y] = derive(y)
		}
		return done[y]
	}
	return of(e)
}

func selected(condition, yes, no *Expr) *Expr {
	if yes.Is(0) && no.Is(0) {
		return zero
	}
	return Of(Select, condition, yes, no)
}
