package simd

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

// randomCodes draws from all the finite codes of a narrow format, subnormal ones among them.
func randomCodes(random *rand.Rand, format quant.Format, count int) []byte {
	codes := make([]byte, (count*format.Bits()+7)/8)
	for i := 0; i < count; {
		code := format.Encode(normal(random))
		if format.Bits() <= 8 {
			code = random.Uint32N(1 << format.Bits())
		}
		if numeric.Finite(format.Decode(code)) {
			numeric.PutCode(codes, format.Bits(), i, code)
			i++
		}
	}
	return codes
}

func TestDotsTwins(t *testing.T) {
	skipWithoutAssembly(t, avx2 || neon)
	for _, c := range []struct {
		format    quant.Format
		scaleRows int
	}{{quant.FP32, 0}, {quant.BF16, 0}, {quant.E4M3, 0}, {quant.E5M2, 0}, {quant.E1M2, 0}, {quant.E2M1, 0}, {quant.E2M1, 1}, {quant.E2M1, 16}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 2))
			for i, depth := range []int{1, 16, 31, 32, 64, 100, 192, 333} {
				const count, padding = 35, 8
				rows, stride := i+1, (depth+padding)*c.format.Bits()/8
				d := Dots{Rows: rows, Count: count, Depth: depth, Format: c.format, Stride: stride, ScaleRows: c.scaleRows}
				if d.Codes = randomCodes(random, c.format, count*(depth+padding)); c.scaleRows > 0 {
					d.Scales = randomCodes(random, quant.E4M3, count*d.across())
					for j := range d.Scales {
						d.Scales[j] &= 0x7F
					}
				}
				run := func() []float32 {
					values := rand.New(rand.NewPCG(3, 4))
					d.X, d.Out = Matrix{make([]float32, rows*depth), depth}, Matrix{make([]float32, rows*(count+1)), count + 1}
					for _, m := range []Matrix{d.X, d.Out} {
						for j := range m.Data {
							m.Data[j] = normal(values)
						}
					}
					for row := range rows {
						Arrange(d.X.Row(row, depth), c.format)
					}
					d.Run()
					return d.Out.Data
				}
				var want []float32
				plainly(func() { want = run() })
				largest, _ := Amax(want)
				require.InDeltaSlice(t, want, run(), 2e-6*float64(largest), "depth %d", depth)
			}
		})
	}
}

func TestDotsDecodeEveryFP8CodeExactly(t *testing.T) {
	const depth = 64
	for _, format := range []quant.Format{quant.E4M3, quant.E5M2} {
		d := Dots{Rows: 1, Count: 256, Depth: depth, Format: format, Stride: depth, Codes: make([]byte, 256*depth)}
		d.X, d.Out = Matrix{make([]float32, depth), depth}, Matrix{make([]float32, 256), 256}
		Spread(d.X.Data, []float32{1}, depth)
		for code := range 256 {
			d.Codes[code*depth+code%depth] = byte(code)
		}
		d.Run()
		for code, got := range d.Out.Data {
			if want := format.Decode(uint32(code)); numeric.Finite(want) {
				require.Zero(t, math.Abs(float64(got-want)), "%v code %#x", format, code)
			}
		}
	}
}

// BenchmarkDots multiplies rows of SmolLM2-135M's width, which stay in the L2 cache.
func BenchmarkDots(b *testing.B) {
	const count, depth = 128, 576
	random := rand.New(rand.NewPCG(1, 2))
	for _, format := range []quant.Format{quant.FP32, quant.BF16, quant.E4M3, quant.E2M1} {
		for _, rows := range []int{1, 3} {
			b.Run(fmt.Sprint(format, " by ", rows), func(b *testing.B) {
				d := Dots{Rows: rows, Count: count, Depth: depth, Format: format, Codes: randomCodes(random, format, count*depth), Stride: depth * format.Bits() / 8}
				d.X, d.Out = Matrix{make([]float32, rows*depth), depth}, Matrix{make([]float32, rows*count), count}
				for b.Loop() {
					d.Run()
				}
				b.ReportMetric(float64(b.N)*count*depth/float64(b.Elapsed().Nanoseconds()), "weights/ns")
			})
		}
	}
}
