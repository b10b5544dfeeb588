package weights

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/quant"
)

// Want lists the forms that one pass over a matrix should give. A zero spec
// means that the form is not wanted.
type Want struct {
	Dense       bool
	DenseFormat quant.Format
	// Rows quantizes the matrix, and Cols its transpose.
	Rows, Cols quant.Spec
	// Simulate is quant.Operand's: a round trip before all the above.
	Simulate quant.Spec
	// Observe has each cast note its amax, under delayed scaling. A cast that does
	// not is an evaluation's, and scales by that amax while its history is empty.
	Observe bool
}

// Delayed reports whether any form takes its scale from a history.
func (w Want) Delayed() bool { return w.Rows.History.Length > 0 || w.Cols.History.Length > 0 }

// Stochastic reports whether any form depends on Control.Draw.
func (w Want) Stochastic() bool {
	return slices.Contains([]quant.Rounding{w.Rows.Rounding, w.Cols.Rounding, w.Simulate.Rounding}, quant.RoundStochastic)
}

func (w Want) covers(other Want) bool {
	has := func(mine, theirs quant.Spec) bool { return theirs == quant.Spec{} || mine == theirs }
	return w.Simulate == other.Simulate && has(w.Rows, other.Rows) && has(w.Cols, other.Cols) &&
		w.Dense == other.Dense && w.DenseFormat == other.DenseFormat && w.Observe == other.Observe
}

// Forms are the tensors that answer a Want.
type Forms struct {
	Want       Want
	Dense      backend.Tensor
	Rows, Cols backend.Target
	Simulated  backend.Target
}

// NewForms lays out, with no place yet, what want makes of a rows x cols matrix.
func NewForms(want Want, rows, cols int) Forms {
	f := Forms{Want: want}
	if want.Dense {
		f.Dense = backend.NewTensor(want.DenseFormat, rows, cols)
	}
	target := func(spec quant.Spec, rows, cols int) (t backend.Target) {
		if spec != (quant.Spec{}) {
			t.Packed = backend.NewPacked(spec, rows, cols)
		}
		return t
	}
	f.Rows, f.Cols, f.Simulated = target(want.Rows, rows, cols), target(want.Cols, cols, rows), target(want.Simulate, rows, cols)
	return f
}

// Targets returns the quantized forms, present or not.
func (f *Forms) Targets() []*backend.Target { return []*backend.Target{&f.Rows, &f.Cols, &f.Simulated} }

func (f *Forms) place(scope *program.Scope) {
	if f.Dense.Present() {
		scope.Place(f.Dense, backend.ForCopies)
	}
	for _, target := range f.Targets() {
		scope.PlacePacked(target.Packed, backend.ForCopies)
	}
}

// Record emits the kernels that fill the forms, and sums if it is present.
func (f *Forms) Record(b *program.Builder, source backend.Source, sums backend.Gradient) {
	if f.Simulated.Present() {
		source.Format = quant.BF16
		b.Emit(&backend.Cast{Source: source, Rows: f.Simulated})
		wide := backend.NewTensor(quant.BF16, source.Rows, source.Cols)
		b.Emit(&backend.Widen{In: f.Simulated.Packed, Out: wide})
		source = backend.Read(wide)
	}
	b.Emit(&backend.Cast{Source: source, Dense: f.Dense, Rows: f.Rows, Cols: f.Cols, ColumnSums: sums})
}

// Fusable reports whether a backend.WeightUpdate can write these forms itself.
func (f *Forms) Fusable() bool {
	selects := func(s quant.Spec) bool { return s.Scale == quant.ScaleQuantile || s.Outliers.Quantile != 0 }
	return !f.Simulated.Present() && !selects(f.Want.Rows) && !selects(f.Want.Cols)
}
