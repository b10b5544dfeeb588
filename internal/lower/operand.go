package lower

import (
	"slices"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// Precision decides the format of an op's result: it is the greatest of its operands'.
type Precision uint8

const (
	// Weak is FP32 that gives way to BF16: inputs, weights, constants and reductions of BF16.
	Weak Precision = iota
	// BF16 is the result of a layer in that format, and of all that follows from it.
	BF16
	// FP32 is likewise, and wins over BF16.
	FP32
)

// PrecisionOf returns that of a layer's result in FP32 or BF16.
func PrecisionOf(format quant.Format) Precision {
	if format == quant.BF16 {
		return BF16
	}
	return FP32
}

// Format returns what values of that precision are rounded to.
func (p Precision) Format() quant.Format {
	if p == BF16 {
		return quant.BF16
	}
	return quant.FP32
}

// Operand is a tensor during lowering. It starts as a formula, and is written to
// memory only if something has to read it from there.
type Operand struct {
	Shape     tensor.Shape
	Precision Precision
	// Param is the parameter that this is, if any, and Resident its state on the device, outside the tape.
	Param    *weights.Param
	Resident *weights.Resident

	formula *expr.Expr
	inputs  []backend.View
	// norm is set only between an op's norm and its own cast of that.
	norm backend.Norm
	// packed is set, in place of a formula, for a Stored matrix.
	packed backend.Packed
}

// Stored returns the operand for a matrix that is already in the form in which it is multiplied
// or looked up. Only a Linear's weight and an Embed's table can be one, and only going forward.
func Stored(p backend.Packed) *Operand {
	return &Operand{Shape: tensor.Shape{p.Codes.Rows, p.Codes.Cols}, packed: p}
}

// Leaf returns the operand for a plain matrix that is there before the program runs.
func Leaf(data backend.Packed, shape tensor.Shape) *Operand {
	s := backend.ReadScaled(data)
	o := &Operand{Shape: shape, formula: s.Expr, inputs: s.Inputs}
	if s.Format == quant.BF16 {
		o.Precision = BF16
	}
	return o
}

// Weight returns the operand for a parameter that stays on the device.
func Weight(r *weights.Resident, shape tensor.Shape) *Operand {
	o := Leaf(r.Master, shape)
	o.Resident, o.Param = r, r.Param
	return o
}

// written returns the operand for a layer's result, as a matrix.
func written(t backend.Tensor) *Operand {
	o := Leaf(backend.Plain(t), tensor.Shape{t.Rows, t.Cols})
	o.Precision = PrecisionOf(t.Format)
	return o
}

// generated returns the operand of a Position or a Uniform view.
func generated(origin backend.Origin, key uint64, shape tensor.Shape) *Operand {
	view := backend.View{Origin: origin, Key: key, Layout: backend.Contiguous(size(shape))}
	return &Operand{Shape: shape, formula: expr.In(0), inputs: []backend.View{view}}
}

func number(value float64, shape ...int) *Operand {
	return &Operand{Shape: shape, formula: expr.Number(value)}
}

// Constant returns the value of all of o's elements, if it is known now.
func (o *Operand) Constant() (value float32, known bool) {
	return o.Format().Round(o.formula.Value()), o.formula.Op == expr.Const
}

// Matrix flattens a shape's leading axes.
func Matrix(shape tensor.Shape) (rows, cols int) {
	rows, cols = 1, 1
	for _, side := range shape {
		rows, cols = rows*cols, side
	}
	return rows, cols
}

func size(shape tensor.Shape) int {
	rows, cols := Matrix(shape)
	return rows * cols
}

func (o *Operand) matrix() (rows, cols int) { return Matrix(o.Shape) }

// Format returns FP32 or BF16.
func (o *Operand) Format() quant.Format { return o.Precision.Format() }

func (o *Operand) source() backend.Source {
	rows, cols := o.matrix()
	return backend.Source{Rows: rows, Cols: cols, Expr: o.formula, Inputs: o.inputs, Norm: o.norm, Format: o.Format()}
}

// like returns a new temporary of o's shape and format.
func (o *Operand) like() backend.Tensor {
	rows, cols := o.matrix()
	return backend.NewTensor(o.Format(), rows, cols)
}

// stored returns o's memory, if it is there in the given format.
func (o *Operand) stored(format quant.Format) (backend.Tensor, bool) {
	t, ok := o.source().Tensor()
	return t, ok && t.Format == format && o.Format() == format
}

// storedIn has o read from the memory that now holds it.
func (o *Operand) storedIn(t backend.Tensor) {
	o.formula, o.inputs, o.norm = first, []backend.View{backend.ViewOf(t)}, backend.Norm{}
}

// isView reports whether reading o takes no arithmetic.
func (o *Operand) isView() bool { return o.formula.Op.Arity() == 0 }

// reshaped returns the same elements, in the same order.
func (o *Operand) reshaped(shape ...int) *Operand {
	if slices.Equal(o.Shape, shape) {
		return o
	}
	return &Operand{Shape: shape, Precision: o.Precision, formula: o.formula, inputs: o.inputs}
}

// joined returns the precision of a result of the operands.
func joined(operands ...*Operand) (p Precision) {
	for _, o := range operands {
		p = max(p, o.Precision)
	}
	return p
}
