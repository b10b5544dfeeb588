package autograd

import (
	"cmp"
	"errors"
	"fmt"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/internal/graph"
	"github.com/octocoral-ml/octocoral/internal/lower"
)

// Map applies a function of your own to each element of x. f is called once, now, to spell the
// function out. From that come its code for every device, and its gradient. Under a [VM], both
// are computed inside the casts of the linear layers on either side. name is for errors.
func Map(name string, f func(x Expr) Expr, x *gorgonia.Node) (*gorgonia.Node, error) {
	if f == nil {
		return Map2(name, nil, x, x)
	}
	return applyMap(name, f(Expr{expr.In(0)}).tree(), x)
}

// Map2 is [Map] for a function of two nodes of one shape, such as a gated activation.
func Map2(name string, f func(x, y Expr) Expr, x, y *gorgonia.Node) (*gorgonia.Node, error) {
	if f == nil {
		return nil, fmt.Errorf("%s: the function is nil", cmp.Or(name, "map"))
	}
	return applyMap(name, f(Expr{expr.In(0)}, Expr{expr.In(1)}).tree(), x, y)
}

// mostOperations keeps a function's compilation to seconds.
const mostOperations = 256

func applyMap(name string, formula *expr.Expr, inputs ...*gorgonia.Node) (*gorgonia.Node, error) {
	a := &graph.Application{Name: cmp.Or(name, "map"), Op: lower.Map{Formula: formula}}
	steps := formula.Steps()
	if len(steps) > mostOperations {
		return nil, a.Wrap(fmt.Errorf("the function has %d operations and constants, of at most %d: split it", len(steps), mostOperations))
	}
	for _, step := range steps {
		if step.Op == expr.Input && step.Index >= len(inputs) {
			return nil, a.Wrap(errors.New("the function uses an argument of another function"))
		}
	}
	return apply(a, checkActivations(inputs...), inputs...)
}

// Expr is a float32 value within a function for [Map]. The zero Expr is 0.
//
// Each operation rounds to float32, but for a product that is added to something, which is one
// fused multiply-add. Where the function's result is BF16, a GPU computes Exp, Tanh and Sigmoid
// only as accurately as BF16 needs.
type Expr struct{ node *expr.Expr }

func (x Expr) tree() *expr.Expr { return cmp.Or(x.node, expr.Number(0)) }

func (x Expr) with(op expr.Op, others ...Expr) Expr {
	args := []*expr.Expr{x.tree()}
	for _, other := range others {
		args = append(args, other.tree())
	}
	return Expr{expr.Of(op, args...)}
}

// Const returns a number.
func Const(value float64) Expr { return Expr{expr.Number(value)} }

// Where returns no where condition is 0, and yes elsewhere. The other one has no effect on the
// value or the gradient, even if it is NaN.
func Where(condition, yes, no Expr) Expr { return condition.with(expr.Select, yes, no) }

// Add returns x + y.
func (x Expr) Add(y Expr) Expr { return x.with(expr.Add, y) }

// Sub returns x - y.
func (x Expr) Sub(y Expr) Expr { return x.with(expr.Sub, y) }

// Mul returns x * y.
func (x Expr) Mul(y Expr) Expr { return x.with(expr.Mul, y) }

// Div returns x / y.
func (x Expr) Div(y Expr) Expr { return x.with(expr.Div, y) }

// Pow returns x to the power y.
func (x Expr) Pow(y Expr) Expr { return x.with(expr.Pow, y) }

// Min returns the smaller, or NaN if either is. At a tie, x gets the gradient.
func (x Expr) Min(y Expr) Expr { return x.with(expr.Min, y) }

// Max returns the larger, or NaN if either is. At a tie, y gets the gradient.
func (x Expr) Max(y Expr) Expr { return x.with(expr.Max, y) }

// Less returns 1 where x < y, and 0 elsewhere.
func (x Expr) Less(y Expr) Expr { return x.with(expr.Less, y) }

// Greater returns 1 where x > y, and 0 elsewhere.
func (x Expr) Greater(y Expr) Expr { return y.Less(x) }

// Equal returns 1 where x == y, and 0 elsewhere.
func (x Expr) Equal(y Expr) Expr { return x.with(expr.Equal, y) }

// Neg returns -x.
func (x Expr) Neg() Expr { return x.with(expr.Neg) }

// Abs returns |x|.
func (x Expr) Abs() Expr { return x.with(expr.Abs) }

// Sqrt returns the square root.
func (x Expr) Sqrt() Expr { return x.with(expr.Sqrt) }

// Exp returns e to the power x.
func (x Expr) Exp() Expr { return x.with(expr.Exp) }

// Log returns the natural logarithm.
func (x Expr) Log() Expr { return x.with(expr.Log) }

// Log1p returns log(1 + x), accurately near 0.
func (x Expr) Log1p() Expr { return x.with(expr.Log1p) }

// Sin returns the sine.
func (x Expr) Sin() Expr { return x.with(expr.Sin) }

// Cos returns the cosine.
func (x Expr) Cos() Expr { return x.with(expr.Cos) }

// Tanh returns the hyperbolic tangent.
func (x Expr) Tanh() Expr { return x.with(expr.Tanh) }

// Sigmoid returns 1 / (1 + exp(-x)).
func (x Expr) Sigmoid() Expr { return x.with(expr.Sigmoid) }

// Erf returns the error function.
func (x Expr) Erf() Expr { return x.with(expr.Erf) }
