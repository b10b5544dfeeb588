package lower

import (
	"fmt"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
)

// CrossEntropy is the mean, over the rows of logits (..., V) whose targets are not ignored,
// of log Σ exp(logits) - logits[target]. It is reductions and formulas, with no kernel of its own.
type CrossEntropy struct{ Ignored []int }

// MostClasses is how far FP32 can count.
const MostClasses = 1 << 24

// Shape is Op's.
func (CrossEntropy) Shape(inputs ...tensor.Shape) (tensor.Shape, error) {
	if _, classes := Matrix(inputs[0]); classes > MostClasses {
		return nil, fmt.Errorf("logits %v have more than %d classes", inputs[0], MostClasses)
	}
	return nil, checkTargets(inputs[0], inputs[1])
}

func checkTargets(x, targets tensor.Shape) error {
	if rows, _ := Matrix(x); size(targets) != rows {
		return fmt.Errorf("targets %v do not give one class for each row of input %v", targets, x)
	}
	return nil
}

func (e CrossEntropy) record(r *Recorder, c *Call) (*Operand, backward) {
	rows, classes := c.inputs[0].matrix()
	r.share(c.inputs[0])
	x := c.inputs[0].reshaped(rows, classes)
	targets := Leaf(backend.Plain(r.integers(c.inputs[1], Limit{size: classes, ignored: e.Ignored})), tensor.Shape{rows})
	of := func(op expr.Op, operands ...*Operand) *Operand {
		return r.apply(expr.Of(op, []*expr.Expr{first, second, third}[:len(operands)]...), FP32, operands...)
	}
	counted, count := r.counted(targets, e.Ignored)

	hit := of(expr.Equal, r.spread(generated(backend.Position, 0, tensor.Shape{classes}), 0, rows), r.spread(targets, 1, classes))
	shifted := of(expr.Sub, x, r.along(x, true, 1))
	weights := of(expr.Exp, shifted)
	sums, wanted := r.reduce(weights, false, 1), r.reduce(of(expr.Select, hit, shifted, number(0, rows, classes)), false, 1)
	losses := of(expr.Select, counted, of(expr.Sub, of(expr.Log, sums), wanted), number(0, rows))

	return of(expr.Div, r.reduce(losses, false, 0), count), func(later *Recorder, seed *Operand) []*Operand {
		r = later
		share := of(expr.Mul, counted, r.filled(of(expr.Div, seed, count), counted.Shape))
		softmax := of(expr.Div, weights, r.spread(sums, 1, classes))
		return []*Operand{of(expr.Mul, of(expr.Sub, softmax, hit), r.spread(share, 1, classes))}
	}
}

// counted returns 1 for each of a vector of targets that is not ignored and 0 for the others, and
// what to divide by for the mean over those.
func (r *Recorder) counted(targets *Operand, ignored []int) (each, count *Operand) {
	each = number(1, targets.Shape...)
	for _, target := range ignored {
		each = r.apply(expr.Of(expr.Select, expr.Of(expr.Equal, first, expr.Number(float64(target))), expr.Number(0), second), FP32, targets, each)
	}
	return each, r.apply(expr.Of(expr.Max, first, expr.Number(1)), FP32, r.reduce(each, false, 0))
}
