package kerneltest

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/octocoral-ml/octocoral/quant"
)

// Data fills x, a matrix with cols columns.
type Data func(random *rand.Rand, x []float32, cols int)

func (s *Setup) draw(data Data, rows, cols int) []float32 {
	x := make([]float32, rows*cols)
	data(s.random, x, cols)
	return x
}

// Normal draws from a normal distribution around zero.
func Normal(deviation float64) Data {
	return func(random *rand.Rand, x []float32, _ int) {
		for i := range x {
			x[i] = float32(random.NormFloat64() * deviation)
		}
	}
}

// Varied is Normal with a deviation that changes from row to row and from block to
// block, so that taking a neighbour's scale shows.
func Varied(deviation float64) Data {
	return func(random *rand.Rand, x []float32, cols int) {
		for i := range x {
			row, col := i/cols, i%cols
			doublings := row%5 + col/16%3 + (row/128+2*(col/128))%3
			x[i] = float32(random.NormFloat64() * deviation * float64(int(1)<<doublings) / 16)
		}
	}
}

// Cycle repeats values.
func Cycle(values ...float32) Data {
	return func(_ *rand.Rand, x []float32, _ int) {
		for i := range x {
			x[i] = values[i%len(values)]
		}
	}
}

// Map passes each of d's values through change.
func (d Data) Map(change func(float32) float32) Data {
	return func(random *rand.Rand, x []float32, cols int) {
		d(random, x, cols)
		for i, value := range x {
			x[i] = change(value)
		}
	}
}

// With plants a value, a share of the way from the first element to the last.
func (d Data) With(value float32, share float64) Data {
	return func(random *rand.Rand, x []float32, cols int) {
		d(random, x, cols)
		x[int(share*float64(len(x)-1))] = value
	}
}

// within leaves zeros outside the first rows and columns.
func (d Data) within(size shape) Data {
	return func(random *rand.Rand, x []float32, cols int) {
		d(random, x, cols)
		for i := range x {
			if i/cols >= size.rows || i%cols >= size.cols {
				x[i] = 0
			}
		}
	}
}

func (d Data) plus(offset float32) Data { return d.Map(func(x float32) float32 { return x + offset }) }

// everyBF16 counts through the bit patterns of BF16.
var everyBF16 Data = func(_ *rand.Rand, x []float32, _ int) {
	for i := range x {
		x[i] = quant.BF16.Decode(uint32(i) & 0xFFFF)
	}
}

// bf16UpTo is everyBF16 with zero for NaN and for all that lies beyond limit.
func bf16UpTo(limit float32) Data {
	return everyBF16.Map(func(x float32) float32 {
		if x >= -limit && x <= limit {
			return x
		}
		return 0
	})
}

var (
	nan          = float32(math.NaN())
	inf          = float32(math.Inf(1))
	negativeZero = float32(math.Copysign(0, -1))
)

type shape struct{ rows, cols int }

func (s shape) String() string { return fmt.Sprintf("%dx%d", s.rows, s.cols) }

var (
	// ragged has partial tiles of 128 along both axes, and aligned several whole ones.
	ragged, aligned = shape{130, 257}, shape{256, 384}
	small           = shape{5, 17}
	basicShapes     = []shape{{1, 1}, small, ragged, {128, 256}}
	activations     = []quant.Format{quant.FP32, quant.BF16}
)

// sample is a matrix to quantize.
type sample struct {
	name string
	shape
	data Data
}

func (s sample) String() string { return s.name + " " + s.shape.String() }

func randomSamples(shapes ...shape) (samples []sample) {
	for _, shape := range shapes {
		samples = append(samples, sample{"random", shape, Varied(1)})
	}
	return samples
}

// hardSamples are the values at which a quantizer to format is likeliest to be wrong.
func hardSamples(format quant.Format) []sample {
	patterns, odd, even := shape{256, 256}, shape{35, 133}, shape{32, 128}
	largest := quant.BF16.Max()
	samples := []sample{
		{"every BF16", patterns, everyBF16},
		{"finite BF16", patterns, bf16UpTo(largest)},
		{"BF16 at scale 1", patterns, bf16UpTo(format.Max())},
		{"zeros", small, Cycle(0)},
		{"signed zeros", even, Cycle(0, negativeZero, negativeZero)},
		{"sparse", odd, Cycle(0, negativeZero).With(-3, 0.3).With(0.7, 0.8)},
		{"ties", shape{144, 400}, Normal(1.5).Map(func(x float32) float32 { return float32(math.Round(float64(x)*4)) / 4 })},
		{"positive", odd, Normal(1).plus(9)},
		{"outliers", odd, Normal(1).With(6e4, 0.1).With(-900, 0.6)},
		{"huge", odd, Normal(3e37).With(largest, 0.2).With(-largest, 0.9)},
		{"tiny", even, Normal(1e-36)},
		{"subnormal", odd, Normal(1e-39)},
		{"all NaN", small, Cycle(nan)},
	}
	for i, place := range []string{"first", "middle", "last"} {
		share := float64(i) / 2
		samples = append(samples,
			sample{"NaN " + place, []shape{even, odd}[i%2], Normal(1).With(nan, share)},
			sample{"Inf " + place, []shape{odd, even}[i%2], Normal(1).With([]float32{inf, -inf}[i%2], share)})
	}
	return samples
}
