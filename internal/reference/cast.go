package reference

import (
	"github.com/octocoral-ml/octocoral/fp8"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

func cast(k *backend.Cast, control *backend.Control) {
	rows, cols := k.Source.Rows, k.Source.Cols
	x := evaluate(k.Source, control)
	store(k.Dense, x)
	if k.Rows.Present() {
		Quantize(k.Rows, x, rows, cols, control)
	}
	if k.Cols.Present() {
		Quantize(k.Cols, numeric.Transpose(x, rows, cols), cols, rows, control)
	}
	if k.ColumnSums.Present() {
		sums := make([]float64, cols)
		for i, value := range x {
			sums[i%cols] += float64(value)
		}
		storeGradient(k.ColumnSums, sums)
	}
}

// Quantize casts the rows x cols matrix x into a target in host memory.
func Quantize(target backend.Target, x []float32, rows, cols int, control *backend.Control) {
	if !numeric.AllFinite(x) {
		control.NonFinite = 1
	}
	upload(target.Packed, numeric.Quantize(x, rows, cols, target.Spec, numeric.State{
		History: backend.Elements[float32](target.History),
		Observe: target.Observe,
		Stream:  target.Stream,
		Draw:    control.Draw,
		Share:   func(amax float32) float32 { return SharedAmax(target.Ranks, amax) },
	}))
}

func widen(k *backend.Widen) {
	t := download(k.In)
	if k.Unscaled {
		t.Scale = 1
	}
	values := t.Dequantize()
	if k.Out.Format == quant.BF16 {
		for i, value := range values {
			values[i] = numeric.SaturateBF16(value)
		}
	}
	store(k.Out, values)
}

func addFP8(k *backend.AddFP8, control *backend.Control) {
	sum := download(k.Sum)
	if err := fp8.Add(sum, load(k.Addend), k.Addend.Format); err != nil {
		panic(err)
	}
	upload(k.Sum, sum)
	// An Inf shows in the amax, and a NaN in its code.
	if !numeric.Finite(sum.Amax) || !numeric.AllFinite(load(k.Sum.Codes)) {
		control.NonFinite = 1
	}
}

func updateHistories(k *backend.UpdateHistories, control *backend.Control) {
	for _, state := range k.States {
		history := numeric.History(backend.Elements[float32](state.History))
		switch {
		case control.NonFinite == 0:
			history.Update(state.Spec)
		case !state.KeepPending:
			history.Discard()
		}
	}
}
