package main

import (
	"fmt"
	"math"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// value is eight 32-bit lanes, in a register or in memory.
type value = operand.Op

const lanes = 8

// The binary operations take their operands in reading order, and return a new
// register. Where either is NaN, minimum and maximum return the second.
var (
	add, sub, mul, div = binary(build.VADDPS), binary(build.VSUBPS), binary(build.VMULPS), binary(build.VDIVPS)
	minimum, maximum   = binary(build.VMINPS), binary(build.VMAXPS)
	and, or, andNot    = binary(build.VPAND), binary(build.VPOR), binary(build.VPANDN) // andNot is ^a & b
	addInt, subInt     = binary(build.VPADDD), binary(build.VPSUBD)
	minInt, maxInt     = binary(build.VPMINSD), binary(build.VPMAXSD)
	greaterInt         = binary(build.VPCMPGTD)
	leftBy, rightBy    = binary(build.VPSLLVD), binary(build.VPSRLVD)
	withSignOf         = binary(build.VPSIGND)

	less, atLeast, unordered = comparison(0x11), comparison(0x1D), comparison(0x03)
)

func binary[F func(a, b, c operand.Op) | func(...operand.Op)](instruction F) func(a, b value) reg.VecVirtual {
	return func(a, b value) reg.VecVirtual {
		out := build.YMM()
		switch emit := any(instruction).(type) {
		case func(a, b, c operand.Op):
			emit(b, load(a), out)
		case func(...operand.Op):
			emit(b, load(a), out)
		}
		return out
	}
}

func comparison(predicate uint8) func(a, b value) reg.VecVirtual {
	return binary(func(b, a, out operand.Op) { build.VCMPPS(operand.U8(predicate), b, a, out) })
}

func unary(instruction func(...operand.Op), operands ...operand.Op) reg.VecVirtual {
	out := build.YMM()
	instruction(append(operands, out)...)
	return out
}

// load returns v in a register, which is v itself if it is one.
func load(v value) reg.VecVirtual {
	if register, ok := v.(reg.VecVirtual); ok {
		return register
	}
	return clone(v)
}

func clone(v value) reg.VecVirtual { return unary(build.VMOVUPS, v) }
func store(dst, v value)           { build.VMOVUPS(load(v), dst) }

func left(v value, n uint8) reg.VecVirtual  { return unary(build.VPSLLD, operand.U8(n), load(v)) }
func right(v value, n uint8) reg.VecVirtual { return unary(build.VPSRLD, operand.U8(n), load(v)) }
func abs(v value) reg.VecVirtual            { return and(v, bits(0x7FFFFFFF)) }
func exponent(v value) reg.VecVirtual       { return and(v, bits(0x7F800000)) }

func zero() reg.VecVirtual {
	out := build.YMM()
	build.VXORPS(out, out, out)
	return out
}

func floor(v value) reg.VecVirtual {
	const downQuietly = 9
	out := build.YMM()
	build.VROUNDPS(operand.U8(downQuietly), v, out)
	return out
}

// fma returns a*b + c, rounded once.
func fma(a, b, c value) reg.VecVirtual {
	out := clone(a)
	build.VFMADD213PS(c, load(b), out)
	return out
}

// choose returns yes in the lanes that mask selects, and no in the others.
func choose(mask, yes, no value) reg.VecVirtual {
	out := build.YMM()
	build.VBLENDVPS(load(mask), yes, load(no), out)
	return out
}

// clamp keeps NaN, and the sign of a zero.
func clamp(v, low, high value) reg.VecVirtual { return minimum(high, maximum(low, v)) }

// fold combines all the lanes of v into the first.
func fold(v reg.VecVirtual, combine func(a, b value) reg.VecVirtual) reg.VecVirtual {
	for stride := lanes / 2; stride > 0; stride /= 2 {
		v = combine(v, swap(v, stride))
	}
	return v
}

// swap exchanges each lane i with lane i^stride.
func swap(v reg.VecVirtual, stride int) reg.VecVirtual {
	if stride == 4 {
		return unary(build.VPERMPD, operand.U8(0x4E), v)
	}
	return unary(build.VPERMILPS, map[int]operand.U8{1: 0xB1, 2: 0x4E}[stride], v)
}

var constants = map[[lanes]uint32]operand.Mem{}

// table returns a constant whose lane i is lane(i).
func table(lane func(i int) uint32) operand.Mem {
	var key [lanes]uint32
	for i := range key {
		key[i] = lane(i)
	}
	if _, ok := constants[key]; !ok {
		constants[key] = build.GLOBL(fmt.Sprint("constant", len(constants)), build.RODATA|build.NOPTR)
		for i := 0; i < lanes; i += 2 {
			build.DATA(4*i, operand.U64(uint64(key[i+1])<<32|uint64(key[i])))
		}
	}
	return constants[key]
}

func bits(word uint32) operand.Mem  { return table(func(int) uint32 { return word }) }
func words(half uint32) operand.Mem { return bits(half<<16 | half) }
func number(x float32) operand.Mem  { return bits(math.Float32bits(x)) }
