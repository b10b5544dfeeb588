package backend

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/quant"
)

// Origin is what a View finds at a place.
type Origin uint8

// The origins.
const (
	// Stored is the element of a tensor: FP32, BF16, FP16 or Int32.
	Stored Origin = iota
	// Position is the number of the place itself.
	Position
	// Uniform is a multiple of 2^-16 in [0, 1), decided by the place, Key and Control.Draw.
	Uniform
)

// UniformRow is the length of the rows in which numeric.RandomBits gives a Uniform view's bits.
const UniformRow = 1 << 9

// View is an input of a formula.
type View struct {
	Origin Origin
	Tensor Tensor
	Key    uint64
	Layout Layout
}

// ViewOf returns a tensor's elements in order.
func ViewOf(t Tensor) View { return View{Tensor: t, Layout: Contiguous(t.Len())} }

// Whole reports whether the view is its tensor's elements in order.
func (v View) Whole() bool { return v.Origin == Stored && v.Layout.Equal(Contiguous(v.Tensor.Len())) }

// MostInputs is how many a Source can have.
const MostInputs = 6

// Source is a matrix that a kernel computes as it reads, so that it need not pass
// through memory. Its element i is Expr of element i of each input.
type Source struct {
	Rows, Cols int
	Expr       *expr.Expr
	Inputs     []View
	// Norm, if present, is applied to each row. The rest is then a tensor as it stands.
	Norm Norm
	// Format, FP32 or BF16, is what the result is rounded to before any use.
	Format quant.Format
}

var firstInput = expr.In(0)

// Read returns the Source that is a tensor as it stands: in BF16 if it is, and else in FP32.
func Read(t Tensor) Source {
	s := Source{Rows: t.Rows, Cols: t.Cols, Expr: firstInput, Inputs: []View{ViewOf(t)}}
	if t.Format == quant.BF16 {
		s.Format = quant.BF16
	}
	return s
}

// ReadScaled is Read for a plain matrix, times its Scale if it has one.
func ReadScaled(p Packed) Source {
	s := Read(p.Codes)
	if p.Scale.Present() {
		s.Expr, s.Format = expr.Of(expr.Mul, firstInput, expr.In(1)), quant.FP32
		s.Inputs = append(s.Inputs, View{Tensor: p.Scale, Layout: NewLayout(0, Axis{p.Codes.Len(), 0})})
	}
	return s
}

// Apply returns the Source that is a formula of tensors of one shape.
func Apply(formula *expr.Expr, format quant.Format, tensors ...Tensor) Source {
	s := Source{Rows: tensors[0].Rows, Cols: tensors[0].Cols, Expr: formula, Format: format}
	for _, t := range tensors {
		s.Inputs = append(s.Inputs, ViewOf(t))
	}
	return s
}

// Len returns the number of elements.
func (s Source) Len() int { return s.Rows * s.Cols }

// First returns the first input's tensor, in the source's shape. That input is Whole.
func (s Source) First() Tensor { return s.Inputs[0].Tensor.Reshape(s.Rows, s.Cols) }

// Tensor returns the FP32 or BF16 tensor that holds the source's values, if there is one.
func (s Source) Tensor() (Tensor, bool) {
	if s.Expr.Op != expr.Input || len(s.Inputs) != 1 || !s.Inputs[0].Whole() || s.Norm.Present() {
		return Tensor{}, false
	}
	t := s.First()
	return t, t.Format == s.Format || t.Format == quant.BF16
}

// Copies reports whether the source is t as it stands.
func (s Source) Copies(t Tensor) bool {
	own, ok := s.Tensor()
	return ok && own == t
}

// Within returns s's formula in terms of other's inputs, if those include all of its own.
func (s Source) Within(other Source) (*expr.Expr, bool) {
	if s.Rows != other.Rows || s.Cols != other.Cols || s.Norm.Present() || other.Norm.Present() {
		return nil, false
	}
	var inputs []*expr.Expr
	for _, v := range s.Inputs {
		at := slices.IndexFunc(other.Inputs, func(w View) bool {
			return v.Origin == w.Origin && v.Tensor == w.Tensor && v.Key == w.Key && v.Layout.Equal(w.Layout)
		})
		if at < 0 {
			return nil, false
		}
		inputs = append(inputs, expr.In(at))
	}
	return s.Expr.With(inputs...), true
}

// Norm is LayerNorm or RMSNorm along rows:
//
//	h = (x - mean) * rstd, with rstd = 1/sqrt(mean((x - mean)²) + Epsilon)
//	z = h * Gamma + Beta
type Norm struct {
	Gamma, Beta Tensor // FP32, 1 x cols; Beta is optional
	// Stats is FP32, rows x 2: mean and rstd. Cast writes it; NormBackward reads it.
	Stats        Tensor
	Epsilon      float32
	RMS          bool // the mean is taken to be zero
	ZeroCentered bool // Gamma + 1 stands for Gamma
	// Known says that Stats holds its values already, so a Cast need not find them again.
	Known bool
}

// Present reports whether an optional Norm was given.
func (n Norm) Present() bool { return n.Gamma.Present() }

// Scatter writes a Source, which has no Norm, to some of a tensor's places, and leaves
// the others as they are.
type Scatter struct {
	Source Source
	Out    View // FP32 or BF16
}

// Reduce adds up each row of a Source, which has no Norm, in an order that depends on
// its shape alone.
type Reduce struct {
	Source Source
	// Max takes the largest instead, or NaN if there is one. Down reduces each column instead.
	Max, Down bool
	Out       Tensor // FP32
}

// Length returns how many elements go into each result.
func (k *Reduce) Length() int { return k.Source.Len() / k.Out.Len() }

// InParts returns where a first pass leaves that many partial results for each of k's,
// which it takes from place, and the reduction of those. One part needs no second pass.
func (k *Reduce) InParts(parts int, place func(format quant.Format, rows, cols int) Tensor) (partial Tensor, rest *Reduce) {
	rows, cols := k.Source.Rows, parts
	if k.Down {
		rows, cols = parts, k.Source.Cols
	}
	if parts == 1 {
		return k.Out.Reshape(rows, cols), nil
	}
	partial = place(quant.FP32, rows, cols)
	return partial, &Reduce{Source: Read(partial), Max: k.Max, Down: k.Down, Out: k.Out}
}
