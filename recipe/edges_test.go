package recipe_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

// scaledSpecs returns each FP8 and FP4 spec that a scheme or a recipe uses.
func scaledSpecs(t *testing.T) []quant.Spec {
	t.Helper()
	var specs []quant.Spec
	add := func(spec quant.Spec) {
		if spec.Format.Bits() <= 8 && !slices.Contains(specs, spec) {
			specs = append(specs, spec)
		}
	}
	for _, name := range recipe.Schemes() {
		spec, err := recipe.Scheme(name)
		require.NoError(t, err)
		add(spec)
	}
	for _, name := range recipe.Names() {
		r := named(t, name)
		for _, o := range []quant.Operand{r.Forward.A, r.Forward.B, r.InputGrad.A, r.InputGrad.B, r.WeightGrad.A, r.WeightGrad.B} {
			add(o.Spec)
			add(o.Simulate)
		}
	}
	return specs
}

// settled quantizes x, under delayed scaling after a step on the same values, and
// requires that every scale, its inverse and every value be finite.
func settled(t *testing.T, x matrix, spec quant.Spec) (values []float32, cols int) {
	t.Helper()
	state := numeric.State{History: numeric.NewHistory(spec), Observe: true}
	if spec.History.Length > 0 {
		numeric.Quantize(x.values, x.rows, x.cols, spec, state)
		state.History.Update(spec)
	}
	q := numeric.Quantize(x.values, x.rows, x.cols, spec, state)
	values = q.Dequantize()
	require.True(t, numeric.AllFinite(values), "values under %+v", spec)
	require.True(t, numeric.AllFinite(q.BlockScales), "block scales under %+v", spec)
	require.True(t, q.Scale > 0 && numeric.Finite(q.Scale), "scale %v under %+v", q.Scale, spec)
	return values, q.Cols
}

func wave(rows, cols int, amplitude float64) matrix {
	m := matrix{make([]float32, rows*cols), rows, cols}
	for i := range m.values {
		m.values[i] = float32(amplitude * math.Cos(float64(i)))
	}
	return m
}

func TestZerosStayExact(t *testing.T) {
	const rows, cols = 3, 201
	oneZeroRow := wave(rows, cols, 5)
	clear(oneZeroRow.values[cols : 2*cols])
	for _, spec := range scaledSpecs(t) {
		values, _ := settled(t, wave(rows, cols, 0), spec)
		assert.Zero(t, numeric.Amax(values), "%+v", spec)

		values, width := settled(t, oneZeroRow, spec)
		assert.Zero(t, numeric.Amax(values[width:2*width]), "%+v", spec)
		assert.Greater(t, numeric.Amax(values[:width]), float32(1), "%+v", spec)
	}
}

func TestExtremeMagnitudesStayFinite(t *testing.T) {
	for _, amplitude := range []float64{math.MaxFloat32, 1e37, 1e-30, 0x1p-126, 1e-41, math.SmallestNonzeroFloat32} {
		t.Run(fmt.Sprint(amplitude), func(t *testing.T) {
			x := wave(3, 201, amplitude)
			for _, spec := range scaledSpecs(t) {
				values, _ := settled(t, x, spec)
				// Below that, scales are capped, and values may be flushed to zero.
				if amplitude >= 1e-30 && !spec.Hadamard && float64(spec.Epsilon) < amplitude {
					assert.InEpsilon(t, amplitude, numeric.Amax(values), 0.26, "%+v", spec)
				}
			}
		})
	}
}

func TestOutlierUnderTheFP4Recipes(t *testing.T) {
	const at = 77
	x := wave(1, 200, 1)
	x.values[at] = 100
	kept := x.quantize(t, named(t, "fp4").Forward.A.Spec).Dequantize()
	for i, value := range x.values {
		if i != at {
			assert.InDelta(t, value, kept[i], 0.17)
		}
	}
	assert.InDelta(t, 100, kept[at], 0.5)

	clamped := x.quantize(t, named(t, "fp4-msamp").Forward.A.Simulate).Dequantize()
	assert.InDelta(t, 1, clamped[at], 0.01)
}
