package main

import (
	"math"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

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
