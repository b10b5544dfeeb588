package main

import (
	"math"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// exp follows simd.exp.
func exp(v value) reg.VecVirtual { return exps([]reg.VecVirtual{load(v)})[0] }

// exps takes each step for all the vectors before the next, so that their long chains overlap.
func exps(vs []reg.VecVirtual) []reg.VecVirtual {
	const rounder = 0x1.8p23 + 127
	rest := each(vs, func(v reg.VecVirtual) reg.VecVirtual { return clamp(v, number(-88), number(89)) })
	biased := each(rest, func(x reg.VecVirtual) reg.VecVirtual {
		sum := load(number(math.Log2E))
		build.VFMADD213PS(number(rounder), x, sum)
		return sum
	})
	whole := each(biased, func(b reg.VecVirtual) reg.VecVirtual { return sub(b, number(rounder)) })
	for _, part := range []float32{-0.693359375, 0.693359375 - math.Ln2} {
		for i, n := range whole {
			build.VFMADD231PS(number(part), n, rest[i])
		}
	}
	series := each(rest, func(reg.VecVirtual) reg.VecVirtual { return load(number(1.0 / 720)) })
	for _, coefficient := range []float32{1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2, 1, 1} {
		for i, sum := range series {
			build.VFMADD213PS(number(coefficient), rest[i], sum)
		}
	}
	for i, sum := range series {
		build.VMULPS(left(biased[i], 23), sum, sum)
	}
	return series
}

func each(vs []reg.VecVirtual, f func(reg.VecVirtual) reg.VecVirtual) (results []reg.VecVirtual) {
	for _, v := range vs {
		results = append(results, f(v))
	}
	return results
}

func exponentials() {
	r := begin("exp", "dst, x []float32, shift float32", "total float32")
	dst, x, shift := r.floats("dst"), r.floats("x"), scalar("shift")
	r.reduction(zero(), add, func() value {
		e := exp(sub(x, shift))
		store(dst, e)
		return e
	})

	softmax()
}

// softmax works down 16 columns: one vector, or two side by side.
func softmax() {
	const columns = 16
	r := begin("softmax", "x []float32, largest, total *[16]float32")
	x, parts, size := r.floats("x"), columns/width(), 4*width()
	pass := func(body func(part int, at operand.Mem)) {
		r.every(columns, func() {
			for part := range parts {
				body(part, x.Offset(size*part))
			}
		})
	}
	var largest, total, inverse []reg.VecVirtual
	for range parts {
		largest, total = append(largest, load(number(float32(math.Inf(-1))))), append(total, zero())
	}
	pass(func(part int, at operand.Mem) { build.VMAXPS(at, largest[part], largest[part]) })
	pass(func(part int, at operand.Mem) {
		e := exp(sub(at, largest[part]))
		store(at, e)
		build.VADDPS(e, total[part], total[part])
	})
	for part := range parts {
		store(operand.Mem{Base: integer("largest"), Disp: size * part}, largest[part])
		store(operand.Mem{Base: integer("total"), Disp: size * part}, total[part])
		inverse = append(inverse, div(number(1), total[part]))
	}
	pass(func(part int, at operand.Mem) { store(at, mul(inverse[part], at)) })
	r.end()
}

func norms() {
	r := begin("normalize", "dst, x, gamma, beta []float32, mean, rstd float32")
	dst, x, gamma, beta := r.floats("dst"), r.floats("x"), r.floats("gamma"), r.floats("beta")
	mean, rstd := scalar("mean"), scalar("rstd")
	r.each(func() { store(dst, fma(mul(sub(x, mean), rstd), gamma, beta)) })
	r.end()

	r = begin("normSums", "dGamma, dBeta, x, dz, gamma []float32, mean, rstd float32", "sumU float32", "sumUH float32")
	dGamma, dBeta, x, dz, gamma := r.floats("dGamma"), r.floats("dBeta"), r.floats("x"), r.floats("dz"), r.floats("gamma")
	mean, rstd = scalar("mean"), scalar("rstd")
	sumU, sumUH := zero(), zero()
	r.each(func() {
		h, grad := mul(sub(x, mean), rstd), load(dz)
		store(dGamma, fma(grad, h, dGamma))
		store(dBeta, add(grad, dBeta))
		u := mul(grad, gamma)
		build.VADDPS(u, sumU, sumU)
		build.VFMADD231PS(u, h, sumUH)
	})
	r.end(fold(sumU, add), fold(sumUH, add))

	r = begin("normGrad", "dx, x, dz, gamma []float32, mean, rstd, meanU, meanUH float32")
	dx, x, dz, gamma := r.floats("dx"), r.floats("x"), r.floats("dz"), r.floats("gamma")
	mean, rstd = scalar("mean"), scalar("rstd")
	meanU, meanUH := scalar("meanU"), scalar("meanUH")
	r.each(func() { store(dx, mul(sub(mul(dz, gamma), fma(mul(sub(x, mean), rstd), meanUH, meanU)), rstd)) })
	r.end()
}

// adam fuses nothing: each operation is rounded by itself, as on every device.
func adam() {
	r := begin("adam", "w, m, v, grad []float32, factor, beta1, beta2, correct2, epsilon, shrink, step float32")
	w, m, v, grad := r.floats("w"), r.floats("m"), r.floats("v"), r.floats("grad")
	factor, beta1, beta2, correct2 := scalar("factor"), scalar("beta1"), scalar("beta2"), scalar("correct2")
	epsilon, shrink, step := scalar("epsilon"), scalar("shrink"), scalar("step")
	rest1, rest2 := sub(number(1), beta1), sub(number(1), beta2)
	r.each(func() {
		g := mul(factor, grad)
		first, second := add(mul(beta1, m), mul(rest1, g)), add(mul(beta2, v), mul(rest2, mul(g, g)))
		store(m, first)
		store(v, second)
		denominator := add(mul(unary(build.VSQRTPS, second), correct2), epsilon)
		store(w, sub(mul(shrink, w), mul(step, div(first, denominator))))
	})
	r.end()
}
