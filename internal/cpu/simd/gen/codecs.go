package main

import (
	"fmt"
	"math"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func codecs() {
	for _, width := range []int{4, 8, 16} {
		encode(width)
		decode(width)
	}
	widenFP8()
}

// encode rounds by adding an anchor: a power of two whose last bit weighs one step
// of the format at the value's exponent. The sum's low bits then count those steps.
func encode(width int) {
	r := begin(fmt.Sprint("encode", width), "codes []byte, x []float32, scale, limit, leastNormal float32, dropped, nan uint32")
	codes, x := r.packed("codes", width), r.floats("x")
	scale, limit, leastNormal, dropped, nan := scalar("scale"), scalar("limit"), scalar("leastNormal"), scalar("dropped"), scalar("nan")
	lift := left(dropped, 23)
	r.each(func() {
		y := mul(scale, x)
		magnitude := minInt(abs(y), limit)
		binade := maxInt(exponent(magnitude), leastNormal)
		anchor := addInt(binade, lift)
		code := addInt(subInt(add(magnitude, anchor), anchor), rightBy(subInt(binade, leastNormal), dropped))
		code = or(code, left(right(y, 31), uint8(width-1)))
		storeCodes(codes, toWords(choose(unordered(y, y), nan, code)), width)
	})
	r.end()
}

func storeCodes(dst operand.Mem, codes reg.Register, width int) {
	if width == 16 {
		build.VMOVDQU(codes, dst)
		return
	}
	build.VPACKUSWB(codes, codes, codes)
	if width == 8 {
		build.VMOVQ(codes, dst)
		return
	}
	build.VPMADDUBSW(bits(0x10011001), codes, codes) // even + 16*odd
	build.VPACKUSWB(codes, codes, codes)
	build.VMOVD(codes, dst)
}

// decode reads every code as a normal number n. A subnormal one is worth
// 2n - leastNormal instead, which is less than n for just those codes.
func decode(width int) {
	r := begin(fmt.Sprint("decode", width), "dst []float32, codes []byte, scale, leastNormal float32, dropped, largest uint32")
	dst, codes := r.floats("dst"), r.packed("codes", width)
	scale, leastNormal, dropped, largest := scalar("scale"), scalar("leastNormal"), scalar("dropped"), scalar("largest")
	rebias := subInt(leastNormal, bits(1<<23))
	r.each(func() {
		code := loadCodes(codes, width)
		magnitude := and(code, bits(1<<(width-1)-1))
		normal := addInt(leftBy(magnitude, dropped), rebias)
		x := minimum(normal, sub(add(normal, normal), leastNormal))
		if width > 4 {
			x = or(x, exponent(greaterInt(magnitude, largest))) // Inf or NaN, by its mantissa
		}
		store(dst, mul(or(x, left(right(code, uint8(width-1)), 31)), scale))
	})
	r.end()
}

// loadCodes may leave other codes above a lane's own.
func loadCodes(src operand.Mem, width int) reg.VecVirtual {
	switch width {
	case 16:
		return unary(build.VPMOVZXWD, src)
	case 8:
		return unary(build.VPMOVZXBD, src)
	default:
		return rightBy(unary(build.VPBROADCASTD, src), table(func(i int) uint32 { return uint32(4 * i) }))
	}
}

// widenFP8 works on 16 codes at once, in 16-bit lanes. The eight least magnitudes and
// the eight greatest come from tables; all between are normal, and only rebiased.
func widenFP8() {
	r := begin("widenFP8", "dst []uint16, codes []byte, least, greatest *[8]uint16, shift int, rebias uint32")
	dst, codes := r.slice("dst", 2), r.slice("codes", 1)
	least, greatest, shift, rebias := build.YMM(), build.YMM(), build.XMM(), unary(build.VPBROADCASTW, parameterAddress("rebias"))
	build.VBROADCASTI128(operand.Mem{Base: integer("least")}, least)
	build.VBROADCASTI128(operand.Mem{Base: integer("greatest")}, greatest)
	build.VMOVQ(parameterAddress("shift"), shift)
	r.every(2*lanes, func() {
		code := unary(build.VPMOVSXBW, codes)
		magnitude := and(code, words(0x7F))
		x := binary(build.VPADDW)(unary(build.VPSLLW, shift, magnitude), rebias)
		place := or(binary(build.VPMULLW)(and(code, words(7)), words(0x0202)), words(0x0100)) // of an entry's two bytes
		build.VPBLENDVB(binary(build.VPCMPGTW)(magnitude, words(7)), x, binary(build.VPSHUFB)(least, place), x)
		build.VPBLENDVB(binary(build.VPCMPGTW)(magnitude, words(0x77)), binary(build.VPSHUFB)(greatest, place), x, x)
		store(dst, or(x, and(code, words(0x8000))))
	})
	r.end()
}

// gridStep returns the width of the FP4 interval that holds x, at most widest, and its inverse.
func gridStep(x, widest value) (step, inverse reg.VecVirtual) {
	step = minInt(maxInt(subInt(exponent(x), bits(1<<23)), number(0.5)), widest)
	return step, subInt(bits(0x7F000000), step)
}

// grids holds the routines that work between FP4's values.
func grids() {
	r := begin("roundStochastic", "x []float32, random []uint16")
	x, random := r.floats("x"), r.slice("random", 2)
	r.each(func() {
		y := load(x)
		magnitude := minimum(number(6), abs(y))
		step, inverse := gridStep(magnitude, number(2))
		share := mul(unary(build.VCVTDQ2PS, right(unary(build.VPMOVZXWD, random), 8)), number(1.0/256))
		rounded := mul(floor(mul(fma(step, share, magnitude), inverse)), step)
		store(x, or(rounded, and(y, bits(1<<31))))
	})
	r.end()

	r = begin("roundTiesUp", "x []float32")
	x = r.floats("x")
	r.each(func() {
		y := clamp(x, number(-6), number(6))
		step, inverse := gridStep(y, number(2))
		steps := mul(y, inverse)
		below := floor(steps)
		store(x, mul(add(below, and(atLeast(sub(steps, below), number(0.5)), number(1))), step))
	})
	r.end()

	r = begin("midpointDistance", "x []float32, limit, widest float32")
	x = r.floats("x")
	limit, widest := scalar("limit"), scalar("widest")
	r.each(func() {
		magnitude := minimum(limit, abs(x))
		_, inverse := gridStep(magnitude, widest)
		steps := mul(magnitude, inverse)
		store(x, abs(fma(sub(steps, floor(steps)), number(2), number(-1))))
	})
	r.end()

	hadamard()
}

func hadamard() {
	r := begin("hadamard", "x []float32, signs *[16]float32")
	x, signs := r.floats("x"), operand.Mem{Base: integer("signs")}
	r.every(2*lanes, func() {
		var halves [2]reg.VecVirtual
		for i := range halves {
			halves[i] = mul(x.Offset(32*i), signs.Offset(32*i))
			for stride := 1; stride < lanes; stride *= 2 {
				flips := table(func(lane int) uint32 { return math.Float32bits(1) | uint32(lane/stride%2)<<31 })
				halves[i] = fma(halves[i], flips, swap(halves[i], stride))
			}
		}
		for i, butterfly := range []reg.VecVirtual{add(halves[0], halves[1]), sub(halves[0], halves[1])} {
			saturated := clamp(mul(butterfly, number(4)), number(-0x1.FEp127), number(0x1.FEp127))
			store(x.Offset(32*i), and(roundBF16(saturated), bits(0xFFFF0000)))
		}
	})
	r.end()
}
