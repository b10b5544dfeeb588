package main

import (
	"math"
	"slices"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// blockVectors is how many vectors the accumulator holds, which leaves half the registers for working.
const blockVectors = 8

// instruction updates the accumulator, given the blocks of the operands.
type instruction func(accumulator []reg.VecVirtual, y, z operand.Mem)

// inPlace makes an instruction of what it does to each vector x.
func inPlace(update func(x, y, z value)) instruction {
	return func(accumulator []reg.VecVirtual, y, z operand.Mem) {
		for i, x := range accumulator {
			update(x, y.Offset(4*width()*i), z.Offset(4*width()*i))
		}
	}
}

func ofOne(f func(x value) reg.VecVirtual) instruction {
	return inPlace(func(x, _, _ value) { store(x, f(x)) })
}

func ofTwo(f func(x, y value) reg.VecVirtual) instruction {
	return inPlace(func(x, y, _ value) { store(x, f(x, y)) })
}

// direct is ofTwo without the move, for the commonest instructions.
func direct(emit func(...operand.Op)) instruction {
	return inPlace(func(x, y, _ value) { emit(y, x, x) })
}

func truth(predicate uint8) instruction {
	return ofTwo(func(x, y value) reg.VecVirtual { return and(comparison(predicate)(x, y), number(1)) })
}

// instructions are in the order of simd's, which is that in which they are tried.
var instructions = []instruction{
	inPlace(func(x, y, _ value) { build.VMOVUPS(y, x) }),
	inPlace(func(x, y, _ value) { store(y, x) }),
	inPlace(func(x, y, z value) { build.VFMADD231PS(z, load(y), x) }),
	direct(build.VMULPS),
	inPlace(func(x, y, z value) { build.VFMADD213PS(z, load(y), x) }),
	direct(build.VADDPS), direct(build.VSUBPS), sigmoid,
	ofOne(func(x value) reg.VecVirtual { return and(roundBF16(x), bits(0xFFFF0000)) }),
	ofOne(tanh), ofOne(erf), ofOne(exponential), ofTwo(div), ofOne(negate),
	truth(0x11), truth(0x12), truth(0x00),
	inPlace(func(x, y, z value) { store(x, choose(comparison(0x00)(x, zero()), z, y)) }),
	ofTwo(func(x, y value) reg.VecVirtual { return or(minimum(x, y), unordered(x, y)) }),
	ofTwo(func(x, y value) reg.VecVirtual { return or(maximum(x, y), unordered(x, y)) }),
	ofOne(abs), ofOne(floor), ofOne(func(x value) reg.VecVirtual { return unary(build.VSQRTPS, x) }), ofOne(logarithm),
}

// formula generates an interpreter. It takes each block through all of code, whose every
// three numbers are an instruction and the registers of its operands.
func formula() {
	r := begin("formula", "code []int32, registers [][]float32, count int")
	r.limit(integer("count"))
	code, registers, length := base("code"), base("registers"), build.Load(build.Param("code").Len(), build.GP64())
	var accumulator [blockVectors]reg.VecVirtual
	for i := range accumulator {
		accumulator[i] = zero()
	}
	r.every(blockVectors*width(), func() {
		count(length, 3, func(at reg.Register) {
			field := func(i int) reg.Register {
				number := build.GP64()
				build.MOVLQSX(operand.Mem{Base: code, Index: at, Scale: 4, Disp: 4 * i}, number)
				return number
			}
			block := func(register reg.Register) operand.Mem {
				start := build.GP64()
				build.MOVQ(operand.Mem{Base: registers, Index: sum(register, register, 2), Scale: 8}, start) // a slice is three words
				return operand.Mem{Base: sum(start, r.index, 4)}
			}
			op, y, z, done := field(0), block(field(1)), block(field(2)), newLabel("done")
			cases := make([]operand.LabelRef, len(instructions))
			for i := range cases {
				cases[i] = newLabel("instruction")
				build.CMPQ(op, operand.U8(i))
				build.JEQ(cases[i])
			}
			for i, f := range instructions {
				build.Label(string(cases[i]))
				f(accumulator[:], y, z)
				build.JMP(done)
			}
			build.Label(string(done))
		})
	})
	r.end()
}

func negate(x value) reg.VecVirtual { return xor(x, bits(1<<31)) }

// sigmoid is 1 / (1 + exp(-x)), for as many vectors side by side as the registers hold.
func sigmoid(accumulator []reg.VecVirtual, _, _ operand.Mem) {
	for xs := range slices.Chunk(accumulator, blockVectors/2) {
		for i, e := range exps(each(xs, func(x reg.VecVirtual) reg.VecVirtual { return negate(x) })) {
			build.VDIVPS(add(e, number(1)), load(number(1)), xs[i])
		}
	}
}

// polynomial takes the coefficients from the highest power down.
func polynomial(x value, coefficients ...float32) reg.VecVirtual {
	sum := load(number(coefficients[0]))
	for _, c := range coefficients[1:] {
		build.VFMADD213PS(number(c), x, sum)
	}
	return sum
}

// exponential is e^x over all of FP32's range, which takes two powers of two.
func exponential(x value) reg.VecVirtual {
	high, low := less(number(64), x), less(x, number(-64))
	shifted := sub(x, or(and(high, number(32)), and(low, number(-32))))
	return mul(exp(shifted), choose(high, number(float32(math.Exp(32))), choose(low, number(float32(math.Exp(-32))), number(1))))
}

// logarithm splits x into 2^n * m, with m in [√½, √2). Then ln m = 2 atanh(s), with s = (m-1)/(m+1).
func logarithm(x value) reg.VecVirtual {
	const rootHalf = 0x3F3504F3
	tiny := less(x, bits(0x00800000))
	offset := subInt(choose(tiny, mul(x, number(0x1p24)), x), bits(rootHalf))
	n := unary(build.VCVTDQ2PS, binary(build.VPSRAVD)(offset, bits(23)))
	n = sub(n, and(tiny, number(24)))
	m := addInt(and(offset, bits(0x007FFFFF)), bits(rootHalf))
	s := div(sub(m, number(1)), add(m, number(1)))
	y := fma(n, number(math.Ln2), mul(s, polynomial(mul(s, s), 2.0/9, 2.0/7, 2.0/5, 2.0/3, 2)))
	y = choose(comparison(0x00)(x, zero()), number(float32(math.Inf(-1))), y)
	return or(choose(less(x, number(float32(math.Inf(1)))), y, x), less(x, zero()))
}

// odd returns an odd function: x * series(x²) below limit, where the other form would cancel.
func odd(x value, limit float32, series []float32, beyond func(magnitude value) reg.VecVirtual) reg.VecVirtual {
	magnitude := abs(x)
	far := or(beyond(magnitude), and(x, bits(1<<31)))
	return choose(less(magnitude, number(limit)), mul(x, polynomial(mul(x, x), series...)), far)
}

func tanh(x value) reg.VecVirtual {
	taylor := []float32{-1382.0 / 155925, 62.0 / 2835, -17.0 / 315, 2.0 / 15, -1.0 / 3, 1}
	return odd(x, 0.4, taylor, func(a value) reg.VecVirtual {
		return sub(number(1), div(number(2), add(exp(add(a, a)), number(1))))
	})
}

// erf's far form is formula 7.1.26 of Abramowitz and Stegun, which is good to 1.5e-7.
func erf(x value) reg.VecVirtual {
	const c = 2 / math.SqrtPi
	taylor := []float32{-c / 1320, c / 216, -c / 42, c / 10, -c / 3, c}
	return odd(x, 0.5, taylor, func(a value) reg.VecVirtual {
		t := div(number(1), fma(a, number(0.3275911), number(1)))
		tail := mul(t, polynomial(t, -1.061405429, 1.453152027, -1.421413741, 0.284496736, -0.254829592))
		return fma(tail, exp(mul(negate(a), a)), number(1))
	})
}
