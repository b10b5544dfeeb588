package lower

import (
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// Each of a linear layer's tensors enters two products: once as it is, and once
// transposed. This file decides which casts those take, and makes them.

// use is one tensor's part in one product.
type use struct {
	quant.Operand
	// needed is whether the product is computed at all.
	needed bool
	// native is whether the device multiplies the product's FP8 codes as they are.
	native bool
}

type uses struct{ asIs, transposed use }

// planUses returns the uses of the input, the weight and the gradient, by role.
func planUses(recipe quant.Recipe, info backend.Info, inputGrad, weightGrad bool) (all [3]uses) {
	x, w, g := &all[weights.Input], &all[weights.Weight], &all[weights.Gradient]
	pair := func(a, b *use, gemm quant.GEMM, needed bool, earlierA, earlierB quant.Spec) {
		directA, directB := a.set(gemm.A, earlierA), b.set(gemm.B, earlierB)
		a.needed, a.native = needed, directA && directB && info.MultipliesFP8(a.Spec, b.Spec)
		b.needed, b.native = a.needed, a.native
	}
	pair(&x.asIs, &w.asIs, recipe.Forward, true, quant.Spec{}, quant.Spec{})
	pair(&g.asIs, &w.transposed, recipe.InputGrad, inputGrad, quant.Spec{}, w.asIs.Spec)
	pair(&g.transposed, &x.transposed, recipe.WeightGrad, weightGrad, g.asIs.Spec, x.asIs.Spec)
	return all
}

// Native is autograd.Native, for a valid recipe.
func Native(info backend.Info, recipe quant.Recipe) [3]bool {
	native := func(a, b use) bool {
		return a.native || a.Spec.Format == quant.FP32 || (info.BF16 || info.BF16Instructions) && !a.quantized() && !b.quantized()
	}
	all := planUses(recipe, info, true, true)
	x, w, g := all[weights.Input], all[weights.Weight], all[weights.Gradient]
	return [3]bool{native(x.asIs, w.asIs), native(g.asIs, w.transposed), native(g.transposed, x.transposed)}
}

// set gives a reused operand the spec that its values follow, and reports whether
// a cast by that spec gives them. Selection is the one step that depends on which
// way a matrix is laid.
func (u *use) set(operand quant.Operand, earlier quant.Spec) (direct bool) {
	u.Operand = operand
	if !operand.Reuse {
		return true
	}
	u.Spec = earlier
	u.Spec.Block = quant.Block{Rows: earlier.Block.Cols, Cols: earlier.Block.Rows}
	return earlier.Scale != quant.ScaleQuantile && earlier.Outliers.Quantile == 0
}

func (u use) quantized() bool { return u.Spec.Format.Bits() <= 8 }

// factor is an operand as it is stored, which is how it is saved for backward.
type factor struct {
	backend.Factor
	native bool
}

type prepared struct {
	asIs, transposed factor
	simulated        backend.Packed
}

// prepare casts o for the uses that are needed, in one pass where it can, and
// fills sums if it is present. wide is that of o's first product.
func (r *Recorder) prepare(o *Operand, u uses, how scaling, sums backend.Gradient, wide widened) (p prepared) {
	asIs, transposed := u.asIs, u.transposed
	if o.packed.Present() {
		return prepared{asIs: factor{backend.Factor{Packed: o.packed}, asIs.native}}
	}
	// A product that is widened anyway can read the first cast, transposed.
	shared := transposed.needed && transposed.Reuse && !transposed.native
	first := weights.Want{Simulate: asIs.Simulate}
	requantized := transposed.needed && transposed.Requantize
	if asIs.needed || shared || requantized {
		addForm(&first, asIs, &first.Rows)
	}
	var second weights.Want
	separate := false
	if transposed.needed && !shared {
		// The stored copies of a weight are either quantized or dense, to be shared as such.
		separate = requantized || !transposed.Reuse && (first.Simulate != quant.Spec{} || !asIs.quantized() || !transposed.quantized())
		if separate {
			addForm(&second, transposed, &second.Cols)
		} else {
			addForm(&first, transposed, &first.Cols)
		}
	}
	forms := r.cast(o, first, how, sums)
	p.asIs, p.simulated = factor{backend.Factor{Packed: formFor(asIs, forms, forms.Rows)}, asIs.native}, forms.Simulated.Packed
	if requantized {
		o = r.valuesOf(p.asIs, wide)
	}
	if separate {
		forms = r.cast(o, second, how, backend.Gradient{})
	}
	if shared {
		p.transposed = factor{Factor: backend.Factor{Packed: p.asIs.Packed, Transposed: true}}
	} else {
		p.transposed = factor{backend.Factor{Packed: formFor(transposed, forms, forms.Cols), Transposed: !transposed.quantized()}, transposed.native}
	}
	return p
}

// valuesOf returns what a factor stands for, rounded to BF16.
func (r *Recorder) valuesOf(f factor, wide widened) *Operand {
	f.native = false
	values := r.widen(f, f.factorsOut(), wide).Packed
	o := Leaf(values, tensor.Shape{values.Codes.Rows, values.Codes.Cols})
	o.Precision = BF16
	return o
}

func addForm(want *weights.Want, u use, quantized *quant.Spec) {
	if u.quantized() {
		*quantized = u.Spec
	} else {
		want.Dense, want.DenseFormat = true, u.Spec.Format
	}
}

func formFor(u use, forms weights.Forms, quantized backend.Target) backend.Packed {
	if u.quantized() {
		return quantized.Packed
	}
	return backend.Plain(forms.Dense)
}

// widened remembers the factors that one pass has already widened.
type widened map[widening]backend.Packed

type widening struct {
	codes    *backend.Buffer
	unscaled bool
}

// multiply completes and emits a product, and returns its result.
func (r *Recorder) multiply(k *backend.MatMul, a, b factor, gemm quant.GEMM, wide widened) *Operand {
	// Leaving the tensors' scales to the product keeps widened codes exact. But one
	// side's bare codes, of up to 57344, could overflow a sum with the other's values.
	unscaled := a.factorsOut() && b.factorsOut()
	k.A, k.B, k.FastAccumulation = r.widen(a, unscaled, wide), b.Factor, gemm.FastAccumulation && a.native
	// Few rows are multiplied straight from B's codes. So is FP32, for which BF16 would round them.
	if k.A.Codes.Format != quant.FP32 && (!k.HasFewRows() || b.OutlierValues.Present()) {
		k.B = r.widen(b, unscaled, wide)
	}
	r.Emit(k)
	r.takesAddend[k.Out.Buffer] = true
	return written(k.Out)
}

// factorsOut reports whether f is a tensor's scale times something bounded.
func (f factor) factorsOut() bool { return f.Scale.Present() && !f.OutlierValues.Present() }

// widen turns codes that the device cannot multiply into BF16.
func (r *Recorder) widen(f factor, unscaled bool, wide widened) backend.Factor {
	if f.native || f.Spec.Format.Bits() > 8 {
		return f.Factor
	}
	key := widening{f.Codes.Buffer, unscaled}
	if _, done := wide[key]; !done {
		out := backend.Plain(backend.NewTensor(quant.BF16, f.Codes.Rows, f.Codes.Cols))
		if unscaled {
			out.Scale = f.Scale
		}
		r.Emit(&backend.Widen{In: f.Packed, Out: out.Codes, Unscaled: unscaled})
		wide[key] = out
	}
	return backend.Factor{Packed: wide[key], Transposed: f.Transposed}
}
