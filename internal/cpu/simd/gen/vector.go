package main

import (
	"fmt"
	"math"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// value is a vector of 32-bit lanes, in a register or in memory.
type value = operand.Op

// lanes is AVX2's, and wideLanes AVX-512's.
const lanes, wideLanes = 8, 16

// width returns the lanes of the vectors being generated.
func width() int {
	if wide {
		return wideLanes
	}
	return lanes
}

func vector() reg.VecVirtual {
	if wide {
		return build.ZMM()
	}
	return build.YMM()
}

// The binary operations take their operands in reading order, and return a new
// register. Where either is NaN, minimum and maximum return the second.
var (
	add, sub, mul, div = binary(build.VADDPS), binary(build.VSUBPS), binary(build.VMULPS), binary(build.VDIVPS)
	minimum, maximum   = binary(build.VMINPS), binary(build.VMAXPS)
	and, or, andNot    = binary(build.VANDPS), binary(build.VORPS), binary(build.VANDNPS) // andNot is ^a & b
	xor                = binary(build.VXORPS)
	addInt, subInt     = binary(build.VPADDD), binary(build.VPSUBD)
	minInt, maxInt     = binary(build.VPMINSD), binary(build.VPMAXSD)
	greaterInt         = binary(build.VPCMPGTD)
	leftBy, rightBy    = binary(build.VPSLLVD), binary(build.VPSRLVD)
	withSignOf         = binary(build.VPSIGND)

	less, atLeast, unordered = comparison(0x11), comparison(0x1D), comparison(0x03)
)

func binary[F func(a, b, c operand.Op) | func(...operand.Op)](instruction F) func(a, b value) reg.VecVirtual {
	return func(a, b value) reg.VecVirtual {
		out := vector()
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
	return binary(func(b, a, out operand.Op) {
		if !wide {
			build.VCMPPS(operand.U8(predicate), b, a, out)
			return
		}
		mask := build.K()
		build.VCMPPS(operand.U8(predicate), b, a, mask)
		build.VPMOVM2D(mask, out)
	})
}

func unary(instruction func(...operand.Op), operands ...operand.Op) reg.VecVirtual {
	out := vector()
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
	out := vector()
	build.VXORPS(out, out, out)
	return out
}

func floor(v value) reg.VecVirtual {
	const downQuietly = 9
	if wide {
		return unary(build.VRNDSCALEPS, operand.U8(downQuietly), v)
	}
	out := vector()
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
	if wide {
		const secondByFirst = 0xAC // first ? third : second
		out := clone(mask)
		build.VPTERNLOGD(operand.U8(secondByFirst), yes, load(no), out)
		return out
	}
	out := vector()
	build.VBLENDVPS(load(mask), yes, load(no), out)
	return out
}

// clamp keeps NaN, and the sign of a zero.
func clamp(v, low, high value) reg.VecVirtual { return minimum(high, maximum(low, v)) }

// fold combines all the lanes of v into the first.
func fold(v reg.VecVirtual, combine func(a, b value) reg.VecVirtual) reg.VecVirtual {
	for stride := width() / 2; stride > 0; stride /= 2 {
		v = combine(v, swap(v, stride))
	}
	return v
}

// swap exchanges each lane i with lane i^stride.
func swap(v reg.VecVirtual, stride int) reg.VecVirtual {
	if wide && stride >= 4 {
		return unary(build.VSHUFF32X4, map[int]operand.U8{4: 0xB1, 8: 0x4E}[stride], v, v)
	} else if stride == 4 {
		return unary(build.VPERMPD, operand.U8(0x4E), v)
	}
	return unary(build.VPERMILPS, map[int]operand.U8{1: 0xB1, 2: 0x4E}[stride], v)
}

var constants = map[[wideLanes]uint32]operand.Mem{}

// table returns a constant whose lane i is lane(i), in either width.
func table(lane func(i int) uint32) operand.Mem {
	var key [wideLanes]uint32
	for i := range key {
		key[i] = lane(i % width())
	}
	if _, ok := constants[key]; !ok {
		constants[key] = build.GLOBL(fmt.Sprint("constant", len(constants)), build.RODATA|build.NOPTR)
		for i := 0; i < len(key); i += 2 {
			build.DATA(4*i, operand.U64(uint64(key[i+1])<<32|uint64(key[i])))
		}
	}
	return constants[key]
}

func bits(word uint32) operand.Mem  { return table(func(int) uint32 { return word }) }
func words(half uint32) operand.Mem { return bits(half<<16 | half) }
func number(x float32) operand.Mem  { return bits(math.Float32bits(x)) }
