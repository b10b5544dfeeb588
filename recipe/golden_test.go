package recipe_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/internal/testing/shared"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

func readGolden(t *testing.T, set shared.Golden, name string) map[string]matrix {
	t.Helper()
	file, err := checkpoint.Open(set.Path(t, name+".safetensors"))
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()
	matrices := map[string]matrix{}
	for _, name := range file.Names() {
		info, _ := file.Info(name)
		values, err := file.Float32(name)
		require.NoError(t, err)
		cols := info.Shape[len(info.Shape)-1]
		matrices[name] = matrix{values, len(values) / cols, cols}
	}
	return matrices
}

func TestSchemesMatchOtherImplementations(t *testing.T) { shared.EachGolden(t, checkSchemes) }

func checkSchemes(t *testing.T, set shared.Golden) {
	inputs := readGolden(t, set, "quantize/inputs")
	require.Len(t, inputs, 3)
	forEachScheme(t, func(t *testing.T, scheme string, spec quant.Spec) {
		if !set.HasScheme(scheme) {
			t.Skip("the set's makers do not have this scheme")
		}
		var tolerance float64
		if spec.Scale == quant.ScaleTwoLevel {
			tolerance = 1e-6 // the references join the two scales in another order, or in FP64
		}
		golden := readGolden(t, set, "quantize/"+scheme)
		for name, x := range inputs {
			got, want := x.quantize(t, spec).Dequantize(), golden[name].values
			require.Len(t, want, len(got))
			for i := range got {
				if !(math.Abs(float64(got[i])-float64(want[i])) <= tolerance*math.Abs(float64(want[i]))) {
					t.Fatalf("%s[%d,%d] = %v: got %v, want %v", name, i/x.cols, i%x.cols, x.values[i], got[i], want[i])
				}
			}
		}
	})
}

func (m matrix) transposed() matrix {
	return matrix{numeric.Transpose(m.values, m.rows, m.cols), m.cols, m.rows}
}

// operands returns a tensor's quantized values in its two products.
func operands(t *testing.T, m matrix, first, second quant.Operand) (a, b matrix) {
	t.Helper()
	a = matrix{m.quantize(t, first.Spec).Dequantize(), m.rows, m.cols}
	if second.Reuse {
		return a, a.transposed()
	}
	return a, matrix{m.transposed().quantize(t, second.Spec).Dequantize(), m.cols, m.rows}
}

// productError is the relative L2 distance from want to a bᵀ + bias.
func productError(want, a, b matrix, bias []float32) float64 {
	var noise, signal float64
	for i, expected := range want.values {
		row, col := i/b.rows, i%b.rows
		sum := -float64(expected)
		if bias != nil {
			sum += float64(bias[col])
		}
		for k := range a.cols {
			sum += float64(a.values[row*a.cols+k]) * float64(b.values[col*b.cols+k])
		}
		noise += sum * sum
		signal += float64(expected) * float64(expected)
	}
	return math.Sqrt(noise / signal)
}

func TestRecipesMatchTorchaoLinear(t *testing.T) { shared.EachGolden(t, checkLinear) }

func checkLinear(t *testing.T, set shared.Golden) {
	for name, file := range map[string]string{"fp8": "linear-tensorwise", "fp8-rowwise": "linear-rowwise"} {
		golden := readGolden(t, set, file)
		r, err := recipe.Named(name)
		require.NoError(t, err)
		x, xT := operands(t, golden["x"], r.Forward.A, r.WeightGrad.B)
		w, wT := operands(t, golden["weight"], r.Forward.B, r.InputGrad.B)
		g, gT := operands(t, golden["dy"], r.InputGrad.A, r.WeightGrad.A)
		assert.Less(t, productError(golden["y"], x, w, golden["bias"].values), 1e-5, "%s y", name)
		assert.Less(t, productError(golden["dx"], g, wT, nil), 1e-5, "%s dx", name)
		assert.Less(t, productError(golden["dweight"], gT, xT, nil), 1e-5, "%s dweight", name)
	}
}
