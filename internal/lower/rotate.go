package lower

import (
	"fmt"
	"math"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
)

// Rotate is the rotary position embedding of x (..., T, heads * D), with D/2 frequencies.
// Neither it nor its gradient emits a kernel.
type Rotate struct{ Frequencies []float32 }

func (o Rotate) width() int { return 2 * len(o.Frequencies) }

// Shape is Op's.
func (o Rotate) Shape(inputs ...tensor.Shape) (tensor.Shape, error) {
	if x := inputs[0]; len(x) < 2 || x[len(x)-1]%o.width() != 0 {
		return nil, fmt.Errorf("input %v is not (..., tokens, heads * %d), as %d frequencies need", x, o.width(), len(o.Frequencies))
	}
	return inputs[0], nil
}

func (o Rotate) record(r *Recorder, c *Call) (*Operand, backward) {
	tokens, heads := c.shape[len(c.shape)-2], c.shape[len(c.shape)-1]/o.width()
	return o.turn(r, c.inputs[0], tokens, heads, forwards), func(r *Recorder, grad *Operand) []*Operand {
		return []*Operand{o.turn(r, grad, tokens, heads, backwards)}
	}
}

// direction is the sign of the angles. A rotation's gradient is the rotation back.
type direction bool

const forwards, backwards direction = true, false

// turn rotates the first heads of each row of x, whose rows are sequences of tokens:
//
//	y[i] = x[i] cos - x[i + D/2] sin,  y[i + D/2] = x[i + D/2] cos + x[i] sin
func (o Rotate) turn(r *Recorder, x *Operand, tokens, heads int, way direction) *Operand {
	if !x.isView() {
		r.tensor(x) // or it would be computed for both of a pair
	}
	rows, cols := x.matrix()
	all := cols / o.width()
	everywhere := func(table backend.Tensor) *Operand {
		return r.spread(r.spread(Leaf(backend.Plain(table), tensor.Shape{tokens, o.width()}), 1, all), 0, rows/tokens)
	}
	cosines, sines := o.tables(r, tokens)
	operands := []*Operand{x, r.swapped(x, o.width()/2), everywhere(cosines), everywhere(sines)}
	partner := second
	if way == backwards {
		partner = expr.Of(expr.Neg, second)
	}
	formula := expr.Of(expr.MulAdd, first, third, expr.Of(expr.Mul, partner, expr.In(3)))
	if heads < all {
		formula = expr.Of(expr.Select, expr.Of(expr.Less, expr.In(4), expr.Number(float64(heads))), formula, first)
		operands = append(operands, r.partIndex(rows, all, o.width()))
	}
	return r.apply(formula, x.Precision, operands...)
}

// tables returns the cosines and the sines, (tokens, D), which all of a graph's layers share.
// The sines of a head's first half are negated.
func (o Rotate) tables(r *Recorder, tokens int) (cosines, sines backend.Tensor) {
	type key struct {
		frequencies string
		tokens      int
	}
	width, half := o.width(), o.width()/2
	both := r.Scope.Constant(key{string(backend.Bytes(o.Frequencies)), tokens}, 2*tokens, width, func(values []float32) {
		for position := range tokens {
			cosines, sines := values[position*width:], values[(tokens+position)*width:]
			for i, f := range o.Frequencies {
				sin, cos := math.Sincos(float64(float32(float32(position) * f))) // transformers' angle is FP32
				cosines[i], cosines[half+i], sines[i], sines[half+i] = float32(cos), float32(cos), float32(-sin), float32(sin)
			}
		}
	})
	return both.Slice(0, tokens), both.Slice(tokens, tokens)
}
