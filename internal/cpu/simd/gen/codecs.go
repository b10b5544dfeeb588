package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func codecs() {
	encode(4)
	encode(16)
	for _, width := range []int{4, 8, 16} {
		decode(width)
	}
	widenFP8()
}

func encodeFP8() { encode(8) }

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
		if code = choose(unordered(y, y), nan, code); wide {
			build.VPMOVDB(code, codes)
		} else {
			storeCodes(codes, toWords(code), width)
		}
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
	least, greatest, shift, rebias := build.YMM(), build.YMM(), build.XMM(), scalar("rebias")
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

// widenFP8ByTable looks up 32 magnitudes at once, in each half of a table of 128.
func widenFP8ByTable() {
	r := begin("widenFP8", "dst []uint16, codes []byte, values *[256]uint16")
	dst, codes, values := r.slice("dst", 2), r.slice("codes", 1), operand.Mem{Base: integer("values")}
	var quarters [4]reg.VecVirtual
	for i := range quarters {
		quarters[i] = load(values.Offset(64 * i))
	}
	r.every(2*wideLanes, func() {
		code, upper := unary(build.VPMOVSXBW, codes), build.K()
		low, high := clone(code), clone(code)
		build.VPERMI2W(quarters[1], quarters[0], low)
		build.VPERMI2W(quarters[3], quarters[2], high)
		build.VPTESTMW(words(0x40), code, upper)
		store(dst, or(unary(build.VPBLENDMW, high, low, upper), and(code, words(0x8000))))
	})
	r.end()
}
