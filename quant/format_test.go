package quant_test

import (
	"math"
	"sort"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/quant"
)

var (
	inf = float32(math.Inf(1))
	nan = float32(math.NaN())
)

// definition is a signed format as its standard gives it.
type definition struct {
	quant.Format
	mantissa, bias int
	largest        uint32 // the code of the largest finite value
	saturates      bool
}

var definitions = []definition{
	{quant.BF16, 7, 127, 0x7F7F, false},
	{quant.FP16, 10, 15, 0x7BFF, false},
	{quant.E4M3, 3, 7, 0x7E, true},
	{quant.E5M2, 2, 15, 0x7B, true},
	{quant.E2M1, 1, 1, 7, true},
	{quant.E1M2, 2, 0, 7, true},
}

func (d definition) value(code uint32) float64 {
	exponent, fraction := int(code>>d.mantissa), float64(code%(1<<d.mantissa))
	if exponent == 0 {
		return math.Ldexp(fraction, 1-d.bias-d.mantissa)
	}
	return math.Ldexp(1+math.Ldexp(fraction, -d.mantissa), exponent-d.bias)
}

// nearest searches the format's values. Inf stands where the next value would.
func (d definition) nearest(x float32) uint32 {
	last := d.largest
	if !d.saturates {
		last++
	}
	magnitude := math.Abs(float64(x))
	code := uint32(sort.Search(int(last), func(code int) bool { return d.value(uint32(code)) >= magnitude }))
	if code > 0 {
		if midpoint := (d.value(code-1) + d.value(code)) / 2; magnitude < midpoint || magnitude == midpoint && code%2 == 1 {
			code--
		}
	}
	if math.Signbit(float64(x)) {
		code |= 1 << (d.Bits() - 1)
	}
	return code
}

func TestEveryFiniteCodeRoundTrips(t *testing.T) {
	for _, d := range definitions {
		assert.Equal(t, math.Float32bits(float32(d.value(d.largest))), math.Float32bits(d.Max()), d.String())
		for magnitude := range d.largest + 1 {
			for sign := range uint32(2) {
				code, want := magnitude|sign<<(d.Bits()-1), math.Float32bits(float32(d.value(magnitude)))|sign<<31
				if got := d.Decode(code); math.Float32bits(got) != want || d.Encode(got) != code {
					t.Fatalf("%v code %#x decodes to %v and returns as %#x; want %v", d, code, got, d.Encode(got), math.Float32frombits(want))
				}
			}
		}
	}
}

func TestEncodeFindsTheNearestValue(t *testing.T) {
	// Every BF16 pattern and its float32 neighbours, then ties of the 16-bit formats and theirs.
	tails := []uint32{0, 1, 0xFFFF, 0x7FFF, 0x8000, 0x8001, 0x0FFF, 0x1000, 0x1001, 0x3000, 0xF000}
	for _, d := range definitions {
		for head := range uint32(1 << 16) {
			for _, tail := range tails {
				x := math.Float32frombits(head<<16 | tail)
				if !math.IsNaN(float64(x)) && d.Encode(x) != d.nearest(x) {
					t.Fatalf("%v of %v: got %#x, want %#x", d, x, d.Encode(x), d.nearest(x))
				}
			}
		}
	}
}

func TestNonFiniteCodes(t *testing.T) {
	for format, want := range map[quant.Format]uint32{
		quant.BF16: 0x7FFF, quant.FP16: 0x7FFF, quant.E4M3: 0x7F, quant.E5M2: 0x7F, quant.E2M1: 7, quant.E1M2: 7, quant.E8M0: 0xFF,
	} {
		for _, bits := range []uint32{0x7FC00000, 0xFFC00000, 0x7F800001} {
			assert.Equal(t, want, format.Encode(math.Float32frombits(bits)), format.String())
		}
	}
	for format, codes := range map[quant.Format][]uint32{
		quant.BF16: {0x7F81, 0xFFFF}, quant.FP16: {0x7C01, 0xFFFF}, quant.E4M3: {0x7F, 0xFF},
		quant.E5M2: {0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF}, quant.E8M0: {0xFF},
	} {
		for _, code := range codes {
			assert.True(t, math.IsNaN(float64(format.Decode(code))), "%v %#x", format, code)
		}
	}
	assert.Equal(t, []float32{inf, -inf, inf, -inf, inf}, []float32{
		quant.E5M2.Decode(0x7C), quant.E5M2.Decode(0xFC), quant.FP16.Decode(0x7C00), quant.FP16.Decode(0xFC00), quant.BF16.Decode(0x7F80),
	})
}

func TestE8M0RoundsUp(t *testing.T) {
	for code := range uint32(0xFF) {
		power := float32(math.Ldexp(1, int(code)-127))
		require.Equal(t, math.Float32bits(power), math.Float32bits(quant.E8M0.Decode(code)))
		require.Equal(t,
			[]uint32{code, code, code, min(code+1, 0xFE)},
			[]uint32{
				quant.E8M0.Encode(math.Nextafter32(power, 0)), quant.E8M0.Encode(power),
				quant.E8M0.Encode(-power), quant.E8M0.Encode(math.Nextafter32(power, inf)),
			})
	}
	assert.Equal(t, []uint32{0, 0xFE}, []uint32{quant.E8M0.Encode(0), quant.E8M0.Encode(inf)})
}

func TestFP32ChangesNothing(t *testing.T) {
	for _, x := range []float32{0.1, -math.MaxFloat32, math.SmallestNonzeroFloat32, inf, nan} {
		assert.Equal(t, math.Float32bits(x), math.Float32bits(quant.FP32.Round(x)))
	}
}
