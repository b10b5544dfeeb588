package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// FP4 is multiplied in integers, which takes a third less time than widening it to FP32. A lane has eight
// neighbouring codes c, each looked up as the byte 2c + fp4Offset. Its eight values of x are 24-bit integers
// under one power of two, in three signed digits of a byte. So 64 values of x are these vectors:
const (
	// Digit d of the even values is vector 2d, and that of the odd ones 2d + 1.
	xDigits = 3
	// xCorrection is -fp4Offset times the integers' sum, and xScale the power of two.
	xCorrection, xScale = 2 * xDigits, 2*xDigits + 1

	fp4Offset = 12 // as in package simd
)

// digits rewrites each 64 values of x as those vectors.
func digits() {
	r := begin("digits", "x []float32")
	x := r.floats("x")
	r.every(lanes*lanes, func() {
		var block [lanes]reg.VecVirtual
		for i := range block {
			block[i] = load(x.Offset(32 * i))
		}
		block = transposeBlock(block)
		largest := load(number(0x1p-100)) // so that the scale is a normal number
		for _, v := range block {
			largest = maxInt(largest, abs(v))
		}
		// Three digits reach only 0x7F7F7F, so a value just under a power of two takes the next.
		power := exponent(mul(largest, number(1+0x1p-7)))
		store(x.Offset(32*xScale), mul(power, number(0x1p-22)))
		inverse, total := subInt(bits((2*127+22)<<23), power), zero()
		for i, v := range block {
			whole := unary(build.VCVTPS2DQ, mul(v, inverse))
			total = subInt(total, whole)
			block[i] = xor(addInt(whole, bits(0x808080)), bits(0x808080))
		}
		store(x.Offset(32*xCorrection), binary(build.VPMULLD)(total, bits(fp4Offset)))
		for vector := range 2 * xDigits {
			four := zero()
			for place := range 4 {
				digit := and(right(block[2*place+vector%2], uint8(vector/2*8)), bits(0xFF))
				four = or(four, left(digit, uint8(8*place)))
			}
			store(x.Offset(32*vector), four)
		}
	})
	r.end()
}

func fp4Step() dotsStep {
	doubled, scaleStep := build.YMM(), integer("scaleStep")
	build.VBROADCASTI128(operand.Mem{Base: integer("tables"), Disp: 32}, doubled)
	nibbles, ones, radix := load(bits(0x0F0F0F0F)), load(words(1)), load(words(256))
	byBytes, byWords, lookUp := binary(build.VPMADDUBSW), binary(build.VPMADDWD), binary(build.VPSHUFB)
	return func(sums [][]reg.VecVirtual, x []operand.Mem, codes operand.Mem, scales reg.Register) {
		// Four scales become FP16, each for two lanes.
		scale := build.YMM()
		build.PREFETCHT0(operand.Mem{Base: scales, Disp: readAhead / 8})
		build.VMOVD(operand.Mem{Base: scales}, scale.AsX())
		build.VPSHUFB(table(func(i int) uint32 { return 0x00800080 + uint32(i%4)*0x01000100 }), scale.AsX(), scale.AsX())
		build.VPSRLW(operand.U8(1), scale.AsX(), scale.AsX())
		build.VCVTPH2PS(scale.AsX(), scale)
		build.LEAQ(operand.Mem{Base: scales, Index: scaleStep, Scale: 4}, scales)

		both := load(codes)
		even, odd := lookUp(doubled, and(both, nibbles)), lookUp(doubled, and(right(both, 4), nibbles))
		for i, own := range sums {
			digit := func(d int, weight value) reg.VecVirtual {
				return byWords(binary(build.VPADDW)(byBytes(even, x[i].Offset(64*d)), byBytes(odd, x[i].Offset(64*d+32))), weight)
			}
			total := addInt(addInt(digit(0, ones), x[i].Offset(32*xCorrection)), addInt(digit(1, radix), left(digit(2, ones), 16)))
			build.VFMADD231PS(unary(build.VCVTDQ2PS, total), mul(scale, x[i].Offset(32*xScale)), own[0])
		}
	}
}
