package lower

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"math"
	"slices"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
)

// Map is a formula of inputs of one shape. Neither it nor its gradient emits a kernel.
type Map struct {
	Formula *expr.Expr
	// Precision, if set, is the result's.
	Precision Precision
}

// Shape is Op's.
func (Map) Shape(inputs ...tensor.Shape) (tensor.Shape, error) {
	for _, shape := range inputs {
		if !slices.Equal(shape, inputs[0]) {
			return nil, fmt.Errorf("its inputs are %v and %v, but must have one shape: gorgonia.Broadcast gives them that", inputs[0], shape)
		}
	}
	return inputs[0], nil
}

func (m Map) record(r *Recorder, c *Call) (*Operand, backward) {
	return r.apply(m.Formula, cmp.Or(m.Precision, joined(c.inputs...)), c.inputs...), func(r *Recorder, grad *Operand) []*Operand {
		grads := make([]*Operand, len(c.inputs))
		if len(c.inputs) > 1 {
			r.share(grad)
		}
		for i, input := range c.inputs {
			if c.Wanted[i] {
				chain := expr.Of(expr.Mul, m.Formula.Derivative(i), expr.In(len(c.inputs)))
				grads[i] = r.apply(chain, input.Precision, append(slices.Clip(c.inputs), grad)...)
			}
		}
		return grads
	}
}

// Dropout zeroes a share of its input, and scales up the rest, in a graph that trains. The
// mask is never stored: whatever reads it draws the same bits again.
type Dropout struct {
	Rate float64
	Seed uint64
	// Use counts the layer's earlier uses. It sets this one's bits apart where no solver counts the steps.
	Use uint64
}

// Shape is Op's.
func (Dropout) Shape(inputs ...tensor.Shape) (tensor.Shape, error) { return inputs[0], nil }

func (d Dropout) record(r *Recorder, c *Call) (*Operand, backward) {
	const levels = 1 << 16 // of a backend.Uniform
	rate := min(math.Round(d.Rate*levels), levels-1) / levels
	if !r.Training {
		rate = 0
	}
	key := fnv.New64a()
	if fmt.Fprintln(key, d.Seed, c.Name, c.Namesakes); r.Link != nil {
		fmt.Fprintln(key, "rank", r.Link.Rank)
	}
	if !r.CountsSteps {
		fmt.Fprintln(key, "use", d.Use)
	}
	formula := first
	if rate > 0 {
		formula = expr.Of(expr.Mul, first, expr.Of(expr.Select, expr.Of(expr.Less, second, expr.Number(rate)), expr.Number(0), expr.Number(1/(1-rate))))
	}
	drop := func(r *Recorder, x *Operand) *Operand {
		return r.apply(formula, x.Precision, x, generated(backend.Uniform, key.Sum64(), x.Shape))
	}
	return drop(r, c.inputs[0]), func(r *Recorder, grad *Operand) []*Operand { return []*Operand{drop(r, grad)} }
}
