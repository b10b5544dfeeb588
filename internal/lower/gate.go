package lower

import (
	"fmt"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/expr"
)

// Gate is a formula of the two halves of its input's last axis. Neither it nor its gradient
// emits a kernel: that is one formula for both halves, which the next cast computes.
type Gate struct{ Formula *expr.Expr }

// Shape is Op's.
func (Gate) Shape(inputs ...tensor.Shape) (tensor.Shape, error) {
	x, last := inputs[0], len(inputs[0])-1
	if x[last]%2 != 0 {
		return nil, fmt.Errorf("input %v is not (..., 2 * width), with the gate first", x)
	}
	return append(x[:last].Clone(), x[last]/2), nil
}

func (g Gate) record(r *Recorder, c *Call) (*Operand, backward) {
	rows, width := Matrix(c.shape)
	if !c.inputs[0].isView() {
		r.tensor(c.inputs[0])
	}
	x := c.inputs[0].reshaped(rows, 2*width)
	gate, up := r.sliced(x, Range{1, 0, width, 1}), r.sliced(x, Range{1, width, width, 1})
	return r.apply(g.Formula, x.Precision, gate, up), func(r *Recorder, grad *Operand) []*Operand {
		twice := func(o *Operand) *Operand { return r.spread(o.reshaped(rows, width), 1, 2) }
		slope := expr.Of(expr.Select, expr.In(3), g.Formula.Derivative(1), g.Formula.Derivative(0))
		return []*Operand{r.apply(expr.Of(expr.Mul, slope, third), x.Precision, twice(gate), twice(up), twice(grad), r.partIndex(rows, 2, width))}
	}
}
