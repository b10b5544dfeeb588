package recipe_test

import (
	"cmp"
	"flag"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/octocoral-ml/octocoral/fp4"
	"github.com/octocoral-ml/octocoral/fp8"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

// TestMain fixes rapid's seed; -rapid.seed still overrides it.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

type matrix struct {
	values     []float32
	rows, cols int
}

func (m matrix) quantize(t require.TestingT, spec quant.Spec) *quant.Tensor {
	quantize := fp8.Quantize
	if spec.Format.Bits() == 4 {
		quantize = fp4.Quantize
	}
	q, err := quantize(m.values, m.rows, m.cols, spec)
	require.NoError(t, err)
	return q
}

func (m matrix) times(factor float32) matrix {
	m.values = slices.Clone(m.values)
	for i := range m.values {
		m.values[i] *= factor
	}
	return m
}

// blocks lists the indices of each block's elements.
func (m matrix) blocks(shape quant.Block) map[[2]int][]int {
	blocks := map[[2]int][]int{}
	for i := range m.values {
		at := [2]int{i / m.cols / cmp.Or(shape.Rows, m.rows), i % m.cols / cmp.Or(shape.Cols, m.cols)}
		blocks[at] = append(blocks[at], i)
	}
	return blocks
}

// matrices have partial blocks on either axis, and magnitudes that vary along both.
var matrices = rapid.Custom(func(t *rapid.T) matrix {
	m := matrix{rows: rapid.IntRange(1, 6).Draw(t, "short"), cols: rapid.SampledFrom([]int{1, 3, 16, 17, 33, 129, 140}).Draw(t, "long")}
	if rapid.Bool().Draw(t, "tall") {
		m.rows, m.cols = m.cols, m.rows
	}
	seed := rapid.Uint64().Draw(t, "seed")
	lowest, spread := rapid.IntRange(-20, 20).Draw(t, "exponent"), rapid.Uint32Range(1, 12).Draw(t, "spread")
	for i := range m.rows * m.cols {
		own := numeric.Philox([4]uint32{uint32(i)}, seed)[0]
		region := numeric.Philox([4]uint32{uint32(i / m.cols), uint32(i % m.cols / 16), 1}, seed)[0]
		m.values = append(m.values, float32(math.Ldexp(float64(int32(own))/(1<<31), lowest+int(region%spread))))
	}
	return m
})

func forEachScheme(t *testing.T, test func(t *testing.T, name string, spec quant.Spec)) {
	t.Helper()
	for _, name := range recipe.Schemes() {
		spec, err := recipe.Scheme(name)
		require.NoError(t, err)
		t.Run(name, func(t *testing.T) { test(t, name, spec) })
	}
}

func checkEachScheme(t *testing.T, property func(t *rapid.T, spec quant.Spec, x matrix)) {
	t.Helper()
	forEachScheme(t, func(t *testing.T, _ string, spec quant.Spec) {
		rapid.Check(t, func(t *rapid.T) { property(t, spec, matrices.Draw(t, "x")) })
	})
}

func TestSchemeNames(t *testing.T) {
	assert.Equal(t, []string{
		"e4m3", "e5m2", "e4m3-pow2", "e4m3-row", "e4m3-1x128", "e4m3-128x128", "e4m3-quantile",
		"mxfp8", "mxfp4", "nvfp4", "nvfp4-16x16", "e2m1-row",
	}, recipe.Schemes())
	spec, err := recipe.Scheme(" E2M1-Row")
	require.NoError(t, err)
	assert.Equal(t, quant.Spec{Format: quant.E2M1, Block: quant.Block{Rows: 1}}, spec)
	_, err = recipe.Scheme("int8")
	require.ErrorContains(t, err, `unknown scheme "int8": use e4m3, e5m2,`)
}

func TestSchemesRoundTrip(t *testing.T) {
	checkEachScheme(t, func(t *rapid.T, spec quant.Spec, x matrix) {
		first := x.quantize(t, spec)
		once := first.Dequantize()
		twice := matrix{once, x.rows, x.cols}.quantize(t, spec).Dequantize()
		// A scale that is not a power of two is rounded again; no code may move.
		var tolerance float64
		if spec.Scale == quant.ScaleExact || spec.Scale == quant.ScaleTwoLevel || spec.Scale == quant.ScaleQuantile {
			tolerance = 1e-6
		}
		for i := range once {
			if spec.Scale == quant.ScaleTwoLevel && first.BlockScale(i/x.cols, i%x.cols) < 0x1p-6 {
				continue // a subnormal block scale is too coarse to be found again
			}
			if math.Abs(float64(twice[i]-once[i])) > tolerance*math.Abs(float64(once[i])) {
				t.Fatalf("element %d: %v became %v and then %v", i, x.values[i], once[i], twice[i])
			}
		}
	})
}

func TestSchemesKeepOrderWithinABlock(t *testing.T) {
	checkEachScheme(t, func(t *rapid.T, spec quant.Spec, x matrix) {
		y := x.quantize(t, spec).Dequantize()
		for at, block := range x.blocks(spec.Block) {
			slices.SortFunc(block, func(i, j int) int { return cmp.Compare(x.values[i], x.values[j]) })
			if !slices.IsSortedFunc(block, func(i, j int) int { return cmp.Compare(y[i], y[j]) }) {
				t.Fatalf("block %v is out of order", at)
			}
		}
	})
}

func TestSchemesCommuteWithSignAndPowersOfTwo(t *testing.T) {
	checkEachScheme(t, func(t *rapid.T, spec quant.Spec, x matrix) {
		y := matrix{values: x.quantize(t, spec).Dequantize()}
		for _, factor := range []float32{-1, 8} {
			require.Equal(t, y.times(factor).values, x.times(factor).quantize(t, spec).Dequantize(), "times %v", factor)
		}
	})
}

// limits returns, from the scale rule alone, bounds on the value that the largest
// code takes in a block with this amax.
func limits(spec quant.Spec, amax, tensorAmax float64) (least, most float64) {
	switch spec.Scale {
	case quant.ScalePowerOfTwo, quant.ScaleMXUp:
		return amax, 2 * amax
	case quant.ScaleMXDown: // 6 / 8 and 6 / 4
		return 0.75 * amax, 1.5 * amax
	case quant.ScaleTwoLevel: // the block scale is itself rounded to E4M3
		slack := max(amax/16, tensorAmax/448*0x1p-10)
		return amax - slack, amax + slack
	default:
		return amax, amax
	}
}

func TestSchemesBoundTheirError(t *testing.T) {
	// Half a step: relative among normal values, and as a share of the largest value among subnormals.
	halfSteps := map[quant.Format]struct{ relative, floor float64 }{
		quant.E4M3: {0x1p-4, 0x1p-10 / 448}, quant.E5M2: {0x1p-3, 0x1p-17 / 57344}, quant.E2M1: {0x1p-2, 0.25 / 6},
	}
	checkEachScheme(t, func(t *rapid.T, spec quant.Spec, x matrix) {
		q := x.quantize(t, spec)
		y, half, tensorAmax := q.Dequantize(), halfSteps[spec.Format], float64(numeric.Amax(x.values))
		for _, block := range x.blocks(spec.Block) {
			var amax float64
			for _, i := range block {
				amax = max(amax, math.Abs(float64(x.values[i])))
			}
			if spec.Scale == quant.ScaleQuantile {
				amax = float64(q.Amax)
			}
			least, most := limits(spec, amax, tensorAmax)
			for _, i := range block {
				magnitude := math.Abs(float64(x.values[i]))
				bound := max(half.relative*magnitude, half.floor*most, magnitude-least) + 1e-6*magnitude
				if distance := math.Abs(float64(y[i]) - float64(x.values[i])); !(distance <= bound) {
					t.Fatalf("element %d: %v became %v, beyond %v", i, x.values[i], y[i], bound)
				}
			}
		}
	})
}
