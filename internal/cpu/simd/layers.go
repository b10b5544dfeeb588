package simd

import "math"

// exp is 2^n times a series in x - n*ln 2. It is within 3e-7 of e^x, relatively,
// except that it is 0 below -87.7 and Inf above 88.4.
func exp(x float32) float32 {
	const (
		rounder = 0x1.8p23 + 127 // adding it leaves n + 127 in the low bits
		coarse  = 0.693359375    // the leading bits of ln 2, whose product with n is exact
	)
	x = clamp(x, -88, 89)
	biased := x*math.Log2E + rounder
	n := biased - rounder
	r := x - n*coarse + n*(coarse-math.Ln2)
	series := 1 + r*(1+r*(1.0/2+r*(1.0/6+r*(1.0/24+r*(1.0/120+r*(1.0/720))))))
	return series * math.Float32frombits(math.Float32bits(biased)<<23)
}

// Exp computes exp(x - shift), and returns the sum.
func Exp(dst, x []float32, shift float32) float32 {
	i, partial := expAVX2(dst, x, shift)
	total := float64(partial)
	for ; i < len(dst); i++ {
		dst[i] = exp(x[i] - shift)
		total += float64(dst[i])
	}
	return float32(total)
}

// Softmax works in place down each column of x, which is Panel wide. It returns
// the natural logs of the denominators.
func Softmax(x []float32) (logSums [Panel]float32) {
	var largest, total [Panel]float32
	if softmaxAVX2(x, &largest, &total) == 0 {
		copy(largest[:], x)
		for i, value := range x {
			largest[i%Panel] = max(largest[i%Panel], value)
		}
		for i, value := range x {
			x[i] = exp(value - largest[i%Panel])
			total[i%Panel] += x[i]
		}
		for i := range x {
			x[i] /= total[i%Panel]
		}
	}
	for i := range logSums {
		logSums[i] = largest[i] + float32(math.Log(float64(total[i])))
	}
	return logSums
}

// Stats turns a row's values x into h = (x - Mean) * Rstd.
type Stats struct{ Mean, Rstd float32 }

// Normalize computes h*gamma + beta.
func Normalize(dst, x, gamma, beta []float32, s Stats) {
	for i := normalizeAVX2(dst, x, gamma, beta, s.Mean, s.Rstd); i < len(dst); i++ {
		dst[i] = (x[i]-s.Mean)*s.Rstd*gamma[i] + beta[i]
	}
}

// NormSums adds dz*h to dGamma and dz to dBeta. With u = dz*gamma, it returns the
// means of u and of u*h.
func NormSums(dGamma, dBeta, x, dz, gamma []float32, s Stats) (meanU, meanUH float32) {
	i, partialU, partialUH := normSumsAVX2(dGamma, dBeta, x, dz, gamma, s.Mean, s.Rstd)
	sumU, sumUH := float64(partialU), float64(partialUH)
	for ; i < len(dGamma); i++ {
		h, u := (x[i]-s.Mean)*s.Rstd, dz[i]*gamma[i]
		dGamma[i] += dz[i] * h
		dBeta[i] += dz[i]
		sumU += float64(u)
		sumUH += float64(u * h)
	}
	return float32(sumU) / float32(len(dGamma)), float32(sumUH) / float32(len(dGamma))
}

// NormGrad computes Rstd * (dz*gamma - meanU - h*meanUH).
func NormGrad(dx, x, dz, gamma []float32, s Stats, meanU, meanUH float32) {
	for i := normGradAVX2(dx, x, dz, gamma, s.Mean, s.Rstd, meanU, meanUH); i < len(dx); i++ {
		dx[i] = s.Rstd * (dz[i]*gamma[i] - meanU - (x[i]-s.Mean)*s.Rstd*meanUH)
	}
}

// Adam holds the numbers of one step of backend.AdamW on one tensor.
type Adam struct {
	GradFactor, Beta1, Beta2, Correct2, Epsilon float32
	Shrink, Step                                float32 // 1 - rate*Decay, and rate*Correct1
}

// Update changes w, m and v in place. The conversions forbid fused operations.
func (a *Adam) Update(w, m, v, grad []float32) {
	for i := adamAVX2(w, m, v, grad, a.GradFactor, a.Beta1, a.Beta2, a.Correct2, a.Epsilon, a.Shrink, a.Step); i < len(w); i++ {
		g := grad[i] * a.GradFactor
		m[i] = float32(a.Beta1*m[i]) + float32((1-a.Beta1)*g)
		v[i] = float32(a.Beta2*v[i]) + float32((1-a.Beta2)*(g*g))
		denominator := float32(float32(math.Sqrt(float64(v[i])))*a.Correct2) + a.Epsilon
		w[i] = float32(w[i]*a.Shrink) - float32(a.Step*(m[i]/denominator))
	}
}
