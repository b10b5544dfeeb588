package lower

import (
	"fmt"
	"math"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/internal/program"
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
type direction int

const forwards, backwards direction = 1, -1

// turn rotates the first heads of each row of x, whose rows are sequences of tokens:
//
//	y[i] = x[i] cos - x[i + D/2] sin,  y[i + D/2] = x[i + D/2] cos + x[i] sin
func (o Rotate) turn(r *Recorder, x *Operand, tokens, heads int, way direction) *Operand {
	if !x.isView() {
		r.tensor(x) // or it would be computed for both of a pair
	}
	rows, cols := x.matrix()
	width := len(o.Frequencies) // of half a head
	everywhere := func(table backend.Tensor) *Operand {
		return r.spread(r.spread(Leaf(backend.Plain(table), tensor.Shape{tokens, width}), 1, cols/width), 0, rows/tokens)
	}
	cosines, sines := o.Tables(r.Scope, tokens)
	own, partner, cos, sin, half := first, second, third, expr.In(3), expr.In(4)
	isFirst := expr.Of(expr.Equal, expr.Of(expr.Mul, expr.Of(expr.Floor, expr.Of(expr.Mul, half, expr.Number(0.5))), expr.Number(2)), half)
	sign := expr.Of(expr.Select, isFirst, expr.Number(float64(-way)), expr.Number(float64(way)))
	formula := expr.Of(expr.MulAdd, own, cos, expr.Of(expr.Mul, expr.Of(expr.Mul, partner, sign), sin))
	if heads*o.width() < cols {
		formula = expr.Of(expr.Select, expr.Of(expr.Less, half, expr.Number(float64(2*heads))), formula, own)
	}
	return r.apply(formula, x.Precision, x, r.swapped(x, width), everywhere(cosines), everywhere(sines), r.partIndex(rows, cols/width, width))
}

// Tables returns the cosines and the sines, (tokens, D/2), which all of a scope's layers share.
func (o Rotate) Tables(scope *program.Scope, tokens int) (cosines, sines backend.Tensor) {
	type key struct {
		frequencies string
		tokens      int
	}
	width := len(o.Frequencies)
	both := scope.Constant(key{string(backend.Bytes(o.Frequencies)), tokens}, 2*tokens, width, func(values []float32) {
		for i := range tokens * width {
			angle := float32(float32(i/width) * o.Frequencies[i%width]) // in FP32, as in transformers
			sin, cos := math.Sincos(float64(angle))
			values[i], values[tokens*width+i] = float32(cos), float32(sin)
		}
	})
	return both.Slice(0, tokens), both.Slice(tokens, tokens)
}
