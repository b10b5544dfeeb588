package numeric

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/quant"
)

// The vectors are those that Philox's authors publish.
func TestPhiloxKnownAnswers(t *testing.T) {
	const ones = math.MaxUint32
	assert.Equal(t, [4]uint32{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}, Philox([4]uint32{}, 0))
	assert.Equal(t, [4]uint32{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}, Philox([4]uint32{ones, ones, ones, ones}, math.MaxUint64))
	assert.Equal(t, [4]uint32{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1},
		Philox([4]uint32{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0x299f31d0_a4093822))
}

func TestStochasticRoundingOfAConstant(t *testing.T) {
	const side = 256
	x := slices.Repeat([]float32{0.3}, side*side)
	round := func(seed uint64, state State) []float32 {
		// An epsilon of 6 fixes the scale at 1.
		spec := quant.Spec{Format: quant.E2M1, Epsilon: 6, Rounding: quant.RoundStochastic, Seed: seed}
		return Quantize(x, side, side, spec, state).Dequantize()
	}
	values, counts := round(1, State{}), map[float32]int{}
	for _, value := range values {
		counts[value]++
	}
	assert.Equal(t, len(x), counts[0]+counts[0.5])
	assert.InDelta(t, 0.3, 0.5*float64(counts[0.5])/float64(len(x)), 0.005)

	assert.True(t, slices.Equal(values, round(1, State{})), "a seed repeats")
	assert.False(t, slices.Equal(values, round(2, State{})), "another seed")
	assert.False(t, slices.Equal(values, round(1, State{Draw: 1})), "the next pass")
	assert.False(t, slices.Equal(values, round(1, State{Stream: 1})), "another tensor")
	assert.False(t, slices.Equal(values[:side], values[side:2*side]), "the next row")
	assert.False(t, slices.Equal(values[:side-8], values[8:side]), "the next columns")
}

func TestStochasticRoundingIsUnbiasedOverItsBytes(t *testing.T) {
	spec := quant.Spec{Format: quant.E2M1, Rounding: quant.RoundStochastic}
	for y := float32(-7); y <= 7; y += 1.0 / 512 * 5 {
		want := max(min(y, 6), -6)
		var sum float32
		for b := range uint16(256) {
			sum += quant.E2M1.Decode(Encode(spec, y, b<<8))
		}
		_, step := Interval(quant.E2M1, abs(want))
		require.Less(t, abs(sum/256-want), step/256, "at %v", y)
	}
}

func TestTiesUpDiffersOnlyAtTiesAndZero(t *testing.T) {
	up := quant.Spec{Format: quant.E2M1, Rounding: quant.RoundNearestUp}
	for pattern := range uint32(1 << 16) {
		y := quant.BF16.Decode(pattern)
		want := quant.E2M1.Encode(math.Nextafter32(y, float32(math.Inf(1))))
		if want == 8 {
			want = 0
		}
		if got := Encode(up, y, 0); got != want {
			t.Fatalf("%v: got %#x, want %#x", y, got, want)
		}
	}
}

func TestRoundToFP16PrecisionIsUnbiased(t *testing.T) {
	for _, x := range []float32{1, 0.99999, -3.14159, 1.9999999} {
		var sum float64
		for random := range uint16(1 << 13) {
			y := RoundToFP16Precision(x, random<<3)
			if quant.FP16.Round(y) != y {
				t.Fatalf("%v became %v, which is not an FP16 value", x, y)
			}
			sum += float64(y)
		}
		assert.InDelta(t, float64(x), sum/(1<<13), 0)
	}
}

func TestOffsetPointsAwayFromTheNearestValue(t *testing.T) {
	for y, want := range map[float32]float32{0: 0, 0.125: 0.5, 0.375: -0.5, 1.5: 0, 2.25: 0.5, 4.5: 0.5, 5.75: -0.25, 6: 0, 9: 0} {
		assert.InDelta(t, want, Offset(quant.E2M1, y), 0, y)
		assert.InDelta(t, -want, Offset(quant.E2M1, -y), 0, -y)
	}
	assert.Zero(t, Offset(quant.E2M1, float32(math.NaN())))
}
