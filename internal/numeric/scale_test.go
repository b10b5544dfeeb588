package numeric

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/octocoral-ml/octocoral/quant"
)

func TestScale(t *testing.T) {
	for _, c := range []struct{ amax, limit, epsilon, exact, powerOfTwo float32 }{
		{amax: 3, limit: 448, exact: 448.0 / 3, powerOfTwo: 128},
		{amax: 3.5, limit: 448, exact: 128, powerOfTwo: 128},
		{amax: 1, limit: 448, epsilon: 4, exact: 112, powerOfTwo: 64},
		{amax: 0, limit: 448, exact: 1, powerOfTwo: 1},
		{amax: float32(math.Inf(1)), limit: 448, exact: 1, powerOfTwo: 1},
		{amax: float32(math.NaN()), limit: 448, exact: 1, powerOfTwo: 1},
		{amax: 1e-40, limit: 448, exact: math.MaxFloat32, powerOfTwo: 0x1p127},
		{amax: 0x1.Cp127, limit: 3.5, exact: 0x1p-126, powerOfTwo: 0x1p-126},
		{amax: math.MaxFloat32, limit: 0.5, exact: 0x1p-127, powerOfTwo: 0x1p-127},
	} {
		assert.Equal(t, []float32{c.exact, c.powerOfTwo},
			[]float32{Scale(c.amax, c.limit, c.epsilon, false), Scale(c.amax, c.limit, c.epsilon, true)}, "%+v", c)
	}
}

func TestMXScaleCodes(t *testing.T) {
	for _, c := range []struct {
		format   quant.Format
		amax     float32
		up, down uint32
	}{
		{quant.E2M1, 4, 127, 127},
		{quant.E2M1, 7, 128, 127},
		{quant.E4M3, 255, 127, 126},
		{quant.E4M3, 500, 128, 127},
		{quant.E5M2, 1, 112, 112},
		{quant.E4M3, 0, 0, 0},
		{quant.E4M3, 0x1p-125, 0, 0},
		{quant.E4M3, float32(math.Inf(1)), 0xFE, 0xFF},
	} {
		for rule, want := range map[quant.ScaleRule]uint32{quant.ScaleMXUp: c.up, quant.ScaleMXDown: c.down} {
			_, stored := BlockScale(quant.Spec{Format: c.format, Scale: rule}, c.amax, 1)
			assert.Equal(t, want, quant.E8M0.Encode(stored), "%+v under rule %d", c, rule)
		}
	}
}

func TestHistoryNotesOnlyWhatIsObservedAndKept(t *testing.T) {
	spec := quant.Spec{Format: quant.E4M3, History: quant.History{Length: 3}}
	h := NewHistory(spec)
	TensorScale(spec, 1000, State{History: h, Observe: true})
	h.Discard()
	for _, amax := range []float32{7, 2} {
		TensorScale(spec, amax, State{History: h, Observe: true})
		TensorScale(spec, 1000, State{History: h})
		h.Update(spec)
	}
	assert.Equal(t, History{64, 2, 0, 7, 2}, h, "scale, updates, pending amax, and the rest oldest first")
}
