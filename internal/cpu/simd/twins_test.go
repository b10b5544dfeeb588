package simd

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// plainly calls f with the assembly turned off. Tests that use it are not parallel.
func plainly(f func()) {
	defer func(a, w, n bool) { avx2, avx512, neon = a, w, n }(avx2, avx512, neon)
	avx2, avx512, neon = false, false, false
	f()
}

// twin calls a function on some of its operands, which are equally long, and
// returns any results that are not left in them.
type twin func(a, b, c, d, e []float32) []float32

func binary(f func(dst, x, y []float32)) twin {
	return func(a, b, c, _, _ []float32) []float32 { f(a, b, c); return nil }
}

func unary(f func(dst, x []float32)) twin {
	return binary(func(dst, x, _ []float32) { f(dst, x) })
}

func inPlace(f func(x []float32)) twin { return unary(func(x, _ []float32) { f(x) }) }

func reducing(f func(x, y []float32) float32) twin {
	return func(a, b, _, _, _ []float32) []float32 { return []float32{f(a, b)} }
}

// numbers returns integers in a form that is compared exactly.
func numbers[T byte | uint16](integers []T) (values []float32) {
	for _, n := range integers {
		values = append(values, float32(n))
	}
	return values
}

func exactTwins() map[string]twin {
	twins := map[string]twin{
		"Add": binary(Add), "Multiply": binary(Multiply), "Divide": binary(Divide), "RoundBF16": unary(RoundBF16),
		"Raise":           unary(func(amax, x []float32) { clear(amax); Raise(amax, x); Raise(amax[:len(x)/2], x[len(x)/2:]) }),
		"Scale":           unary(func(dst, x []float32) { Scale(dst, x, 1.7) }),
		"ScaleWithin":     unary(func(dst, x []float32) { ScaleWithin(dst, x, 1.7, 2) }),
		"Clamp":           inPlace(func(x []float32) { Clamp(x, 0, 1) }),
		"RoundTiesUp":     inPlace(RoundTiesUp),
		"RoundStochastic": unary(func(x, y []float32) { RoundStochastic(x, backend.As[uint16](backend.Bytes(y))) }),
		"Spread":          unary(func(dst, x []float32) { Spread(dst, x, []int{16, 3, 128, len(x) + 1}[len(x)%4]) }),
		"RandomBits": func(a, _, _, _, _ []float32) []float32 {
			random := make([]uint16, len(a)+32)
			RandomBits(random[:len(a)&^7], 0xFEDCBA9876543210, 0x80000001, 77, len(a))
			return numbers(random)
		},
		"Hadamard": inPlace(func(x []float32) { Hadamard(x[:len(x)&^15], 0x9A53) }),
		"Max":      reducing(func(x, _ []float32) float32 { return Max(x) + 0 }),
		"Amax": func(a, _, _, _, _ []float32) []float32 {
			amax, finite := Amax(a)
			return []float32{amax, map[bool]float32{true: 1}[finite]}
		},
		"Outside": func(a, _, _, _, _ []float32) []float32 {
			marks := slices.Repeat([]byte{0xFF}, len(a)/8+2)
			Outside(marks, a, -1, 0)
			return numbers(marks)
		},
		"Keys and Bubble": func(a, b, _, _, _ []float32) []float32 {
			keys := make([]int32, 2*len(a)+Lanes)
			Keys(keys[:len(a)], a, false)
			Keys(keys[len(a):][:len(b)], b, true)
			Bubble(keys[:len(keys)&^7], true)
			Bubble(keys[:len(a)&^7+Lanes], false)
			return numbers(backend.Bytes(keys))
		},
		"Adam": func(w, m, v, grad, _ []float32) []float32 {
			Multiply(v, v, v)
			(&Adam{GradFactor: 0.7, Beta1: 0.9, Beta2: 0.95, Correct2: 3, Epsilon: 1e-8, Shrink: 0.99, Step: 0.02}).Update(w, m, v, grad)
			return nil
		},
	}
	for _, format := range []quant.Format{quant.FP16, quant.E4M3, quant.E5M2, quant.E2M1, quant.E1M2} {
		twins[fmt.Sprint("Encode ", format)] = func(a, _, _, _, _ []float32) []float32 {
			codes := slices.Repeat([]byte{0xFF}, 2*len(a)+16)
			Encode(codes, a, 0.5, format)
			return numbers(codes)
		}
		twins[fmt.Sprint("Decode ", format)] = unary(func(dst, x []float32) { Decode(dst, backend.Bytes(x), 0.3, format) })
		if format.Bits() == 8 {
			twins[fmt.Sprint("WidenFP8 ", format)] = func(a, _, _, _, _ []float32) []float32 {
				wide := make([]uint16, len(a)+16)
				WidenFP8(wide[:len(a)], backend.Bytes(a), format)
				return numbers(wide)
			}
		}
		if format.Bits() == 4 {
			twins[fmt.Sprint("MidpointDistance ", format)] = inPlace(func(x []float32) { MidpointDistance(x, format) })
		}
	}
	for _, bf16 := range []bool{false, true} {
		// The matrices have 11 rows, and leave the last column of each alone.
		move := func(f func(m Matrix, s Stored, rows, cols int)) twin {
			return unary(func(a, b []float32) {
				if stride := len(a) / 11; stride > 1 {
					f(Matrix{a, stride}, Stored{backend.Bytes(b), 4 * stride, bf16}, 11, stride-1)
				}
			})
		}
		twins[fmt.Sprint("Load BF16=", bf16)] = move(Load)
		twins[fmt.Sprint("Store BF16=", bf16)] = move(func(m Matrix, s Stored, rows, cols int) { Store(s, m, rows, cols) })
		twins[fmt.Sprint("Transpose BF16=", bf16)] = move(func(m Matrix, s Stored, rows, cols int) { Transpose(Matrix{m.Data, rows}, s, rows, cols) })
	}
	return twins
}

var someStats = Stats{Mean: 0.3, Rstd: 0.8}

var closeTwins = map[string]twin{
	"Sum":     reducing(func(x, _ []float32) float32 { return Sum(x) }),
	"Dot":     reducing(Dot),
	"Squares": reducing(func(x, _ []float32) float32 { return Squares(x, 0.3) }),
	"Exp":     reducing(func(dst, x []float32) float32 { return Exp(dst, x, 0.3) }),
	"Softmax": func(a, _, _, _, _ []float32) []float32 {
		if len(a) < Panel {
			return nil
		}
		logSums := Softmax(a[:len(a)/Panel*Panel])
		return logSums[:]
	},
	"Normalize": func(a, b, c, d, _ []float32) []float32 { Normalize(a, b, c, d, someStats); return nil },
	"NormGrad":  func(a, b, c, d, _ []float32) []float32 { NormGrad(a, b, c, d, someStats, 0.2, -0.4); return nil },
	"NormSums": func(a, b, c, d, e []float32) []float32 {
		meanU, meanUH := NormSums(a, b, c, d, e, someStats)
		return []float32{meanU, meanUH}
	},
}

// compareTwins runs f both ways on operands of length n, which lie between others
// that must not change. A tolerance of zero asks for the same bits, or NaN for NaN.
func compareTwins(t *testing.T, f twin, n int, draw func(*rand.Rand) float32, tolerance float64) {
	t.Helper()
	const gap = 19
	run := func() []float32 {
		random := rand.New(rand.NewPCG(uint64(n), 1))
		memory := make([]float32, 5*(n+gap)+gap)
		for i := range memory {
			memory[i] = draw(random)
		}
		operand := func(i int) []float32 { return memory[gap+i*(n+gap):][:n:n] }
		results := f(operand(0), operand(1), operand(2), operand(3), operand(4))
		return slices.Concat(memory, results)
	}
	var want []float32
	plainly(func() { want = run() })
	results := run()
	if avx512 { // then AVX2's too
		avx512 = false
		results, want, avx512 = append(results, run()...), append(want, want...), true
	}
	for i, got := range results {
		same := math.Float32bits(got) == math.Float32bits(want[i]) || got != got && want[i] != want[i]
		near := math.Abs(float64(got-want[i])) < tolerance*(1+math.Abs(float64(want[i])))
		if !same && !near {
			require.Failf(t, "the twins differ", "length %d, value %d: %v, but %v in plain Go", n, i, got, want[i])
		}
	}
}

func normal(random *rand.Rand) float32 { return float32(2 * random.NormFloat64()) }

// hard draws any bits, special values, and short mantissas with their neighbours, which are ties and near ties.
func hard(random *rand.Rand) float32 {
	switch random.IntN(8) {
	case 0:
		return math.Float32frombits(random.Uint32())
	case 1:
		return []float32{0, math.Float32frombits(signBit), inf, -inf, inf - inf, math.MaxFloat32, 1e-42, 131040}[random.IntN(8)]
	default:
		x := normal(random) * float32(math.Ldexp(1, random.IntN(2)*(random.IntN(50)-30)))
		return math.Float32frombits(math.Float32bits(x)&(^uint32(0)<<(12+random.IntN(11))) + uint32(random.IntN(3)) - 1)
	}
}

func skipWithoutAssembly(t *testing.T, has bool) {
	t.Helper()
	if !has {
		t.Skip("this CPU runs only the plain Go twins, which the engine's tests cover")
	}
}

var lengths = []int{0, 1, 7, 8, 9, 16, 31, 32, 33, 100, 187, 250, 333}

func TestExactTwins(t *testing.T) {
	skipWithoutAssembly(t, avx2)
	for name, f := range exactTwins() {
		t.Run(name, func(t *testing.T) {
			for _, n := range append(lengths, 20011) {
				compareTwins(t, f, n, normal, 0)
				compareTwins(t, f, n, hard, 0)
			}
		})
	}
}

func TestCloseTwins(t *testing.T) {
	skipWithoutAssembly(t, avx2)
	for name, f := range closeTwins {
		t.Run(name, func(t *testing.T) {
			for _, n := range lengths {
				compareTwins(t, f, n, normal, 1e-5)
			}
		})
	}
}

func TestProductTwins(t *testing.T) {
	skipWithoutAssembly(t, avx2 || neon)
	for rows := 1; rows <= 2*Strip+2; rows++ {
		for options := range 16 {
			compareTwins(t, func(c, a, b, bias, addend []float32) []float32 {
				p := Product{
					Rows: rows, Panels: 1 + (rows+options)%9, Depth: 1 + (rows+options)%11, Alpha: 0.7,
					C: Matrix{c, 150}, A: Matrix{a, 13}, AStep: 1, B: Matrix{b, Panel}, BPanel: 200,
				}
				if options&1 != 0 {
					p.A.Stride, p.AStep, p.B.Stride, p.BPanel = 1, 17, 149, Panel
				}
				if options&2 != 0 {
					p.Bias = bias
				}
				p.Addend = []Matrix{{}, {addend, 151}, p.C, {}}[options/4]
				p.Run()
				return nil
			}, 2200, normal, 1e-5)
		}
	}
}

func TestExpIsAccurate(t *testing.T) {
	var x []float32
	for value := float32(-87); value < 88; value += 0.0137 {
		x = append(x, value)
	}
	check := func() {
		got := make([]float32, len(x))
		Exp(got, x, 0)
		for i, value := range x {
			require.InEpsilon(t, math.Exp(float64(value)), got[i], 3e-7, "exp(%v)", value)
		}
		Exp(got[:Lanes], []float32{-inf, -88, 0, 89, inf, -1e30, 1e30, inf - inf}, 0)
		require.Equal(t, []float32{0, 0, 1, inf, inf, 0, inf}, got[:Lanes-1])
		require.True(t, math.IsNaN(float64(got[Lanes-1])))
	}
	check()
	plainly(check)
}

func TestShortSlicesPanicInsteadOfOverrunning(t *testing.T) {
	long, short := make([]float32, 64), make([]float32, 64)[:20]
	require.Panics(t, func() { Add(long, long, short) })
	require.Panics(t, func() { Encode(make([]byte, 20), long, 1, quant.E2M1) })
	require.Panics(t, func() { Load(Matrix{short, 16}, Matrix{long, 16}.Stored(), 2, 16) })
	require.Panics(t, (&Product{Rows: 2, Panels: 1, Depth: 1, C: Matrix{short, 16}, A: Matrix{long, 1}, B: Matrix{long, 16}}).Run)
}
