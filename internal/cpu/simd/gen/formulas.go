package main

import (
	"math"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/reg"
)

// mapping generates dst[i] = f(x[i]).
func mapping(name string, f func(x value) reg.VecVirtual) {
	r := begin(name, "dst, x []float32")
	dst, x := r.floats("dst"), r.floats("x")
	r.eachLight(func() { store(dst, f(load(x))) })
	r.end()
}

// threeway generates dst[i] = f(x[i], y[i], z[i]).
func threeway(name string, f func(x, y, z value) reg.VecVirtual) {
	r := begin(name, "dst, x, y, z []float32")
	dst, x, y, z := r.floats("dst"), r.floats("x"), r.floats("y"), r.floats("z")
	r.eachLight(func() { store(dst, f(x, y, z)) })
	r.end()
}

// formulas generates the operations of package expr that arithmetic does not.
func formulas() {
	atMost, equal := comparison(0x12), comparison(0x00)
	pairwise("subtract", sub)
	pairwise("least", func(x, y value) reg.VecVirtual { return or(minimum(x, y), unordered(x, y)) })
	pairwise("greatest", func(x, y value) reg.VecVirtual { return or(maximum(x, y), unordered(x, y)) })
	pairwise("less", func(x, y value) reg.VecVirtual { return and(less(x, y), number(1)) })
	pairwise("lessEqual", func(x, y value) reg.VecVirtual { return and(atMost(x, y), number(1)) })
	pairwise("equal", func(x, y value) reg.VecVirtual { return and(equal(x, y), number(1)) })
	threeway("mulAdd", fma)
	threeway("choose", func(x, y, z value) reg.VecVirtual { return choose(equal(zero(), x), z, y) })
	mapping("negate", negate)
	mapping("abs", abs)
	mapping("floor", floor)
	mapping("sqrt", func(x value) reg.VecVirtual { return unary(build.VSQRTPS, x) })
	mapping("exponential", exponential)
	mapping("log", logarithm)
	mapping("sigmoid", func(x value) reg.VecVirtual { return div(number(1), add(exp(negate(x)), number(1))) })
	mapping("tanh", tanh)
	mapping("erf", erf)
}

func negate(x value) reg.VecVirtual { return binary(build.VPXOR)(x, bits(1<<31)) }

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
