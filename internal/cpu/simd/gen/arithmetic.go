package main

import (
	"math"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// pairwise generates dst[i] = f(x[i], y[i]).
func pairwise(name string, f func(x, y value) reg.VecVirtual) {
	r := begin(name, "dst, x, y []float32")
	dst, x, y := r.floats("dst"), r.floats("x"), r.floats("y")
	r.eachLight(func() { store(dst, f(x, y)) })
	r.end()
}

func elementwise() {
	pairwise("add", add)
	pairwise("multiply", mul)
	pairwise("divide", div)
	pairwise("raise", func(x, y value) reg.VecVirtual { return maximum(abs(y), x) })

	r := begin("scale", "dst, x []float32, factor, limit float32")
	dst, x, factor, limit := r.floats("dst"), r.floats("x"), scalar("factor"), scalar("limit")
	lowest := sub(zero(), limit)
	r.eachLight(func() { store(dst, clamp(mul(factor, x), lowest, limit)) })
	r.end()

	r = begin("clamp", "x []float32, low, high float32")
	x = r.floats("x")
	low, high := scalar("low"), scalar("high")
	r.eachLight(func() { store(x, clamp(x, low, high)) })
	r.end()
}

func spread() {
	r := begin("spread", "dst, x []float32, run int")
	dst := r.floats("dst")
	next, run, end := base("x"), integer("run"), build.GP64()
	build.ANDQ(operand.I8(-lanes), r.count)
	repeat(r.index, r.count, 0, func() {
		v := unary(build.VBROADCASTSS, operand.Mem{Base: next})
		build.ADDQ(operand.U8(4), next)
		build.LEAQ(operand.Mem{Base: r.index, Index: run, Scale: 1}, end)
		build.CMPQ(end, r.count)
		build.CMOVQGT(r.count, end)
		repeat(r.index, end, lanes, func() { store(dst, v) })
	})
	r.end()
}

// reduction generates the fold by combine of term over the vectors.
func (r *routine) reduction(total reg.VecVirtual, combine func(a, b value) reg.VecVirtual, term func() value) {
	r.each(func() { store(total, combine(term(), total)) })
	r.end(fold(total, combine))
}

func reductions() {
	r := begin("sum", "x []float32", "total float32")
	x := r.floats("x")
	r.reduction(zero(), add, func() value { return x })

	r = begin("dot", "x, y []float32", "total float32")
	x, y := r.floats("x"), r.floats("y")
	r.reduction(zero(), add, func() value { return mul(x, y) })

	r = begin("squares", "x []float32, center float32", "total float32")
	x, center := r.floats("x"), scalar("center")
	r.reduction(zero(), add, func() value {
		deviation := sub(center, x)
		return mul(deviation, deviation)
	})

	r = begin("max", "x []float32", "largest float32")
	x = r.floats("x")
	r.reduction(load(number(float32(math.Inf(-1)))), maximum, func() value { return x })

	// As integers, magnitudes sort with NaN above Inf.
	r = begin("amax", "x []float32", "amax float32", "top uint32")
	x = r.floats("x")
	amax, top := zero(), zero()
	r.eachLight(func() {
		magnitude := abs(x)
		build.VMAXPS(amax, magnitude, amax)
		build.VPMAXSD(top, magnitude, top)
	})
	r.end(fold(amax, maxInt), fold(top, maxInt))
}

func selection() {
	r := begin("keys", "keys []int32, x []float32, keep uint32")
	keys, x, keep := r.slice("keys", 4), r.floats("x"), scalar("keep")
	r.each(func() {
		v := and(keep, x)
		store(keys, andNot(unordered(v, v), withSignOf(abs(v), v)))
	})
	r.end()

	bubble("bubbleLargest", maxInt, minInt)
	bubble("bubbleSmallest", minInt, maxInt)

	r = begin("outside", "marks []byte, x []float32, low, high float32")
	marks, x := r.packed("marks", 1), r.floats("x")
	low, high := scalar("low"), scalar("high")
	r.each(func() {
		v, mask := load(x), build.GP32()
		build.VMOVMSKPS(or(less(v, low), less(high, v)), mask)
		build.MOVB(mask.As8(), marks)
	})
	r.end()
}

// bubble carries each lane's winner along in a register, and leaves the losers behind.
func bubble(name string, winner, loser func(a, b value) reg.VecVirtual) {
	r := begin(name, "best *[8]int32, keys []int32")
	keys, at := r.slice("keys", 4), operand.Mem{Base: integer("best")}
	best := load(at)
	r.eachLight(func() {
		v := load(keys)
		store(keys, loser(v, best))
		store(best, winner(v, best))
	})
	store(at, best)
	r.end()
}
