package tests

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/octocoral-ml/octocoral/fp4"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/quant"
)

// The oracle computes a linear layer in float64, from operands that the host's
// reference quantizes. It carries with each value how far a device may be from it.

// bounded is a matrix, and each element's allowed error.
type bounded struct {
	rows, cols    int
	values, slack []float64
}

func newBounded(rows, cols int) bounded {
	return bounded{rows, cols, make([]float64, rows*cols), make([]float64, rows*cols)}
}

func (b bounded) check(got []float32) error {
	return difference(b.values, got, func(i int) float64 { return b.slack[i] })
}

func (b bounded) transposed() bounded {
	t := newBounded(b.cols, b.rows)
	for i := range b.values {
		at := i%b.cols*b.rows + i/b.cols
		t.values[at], t.slack[at] = b.values[i], b.slack[i]
	}
	return t
}

// roundTo allows for one rounding to FP32 or BF16.
func (b bounded) roundTo(format quant.Format) bounded {
	unit := 0x1p-23
	if format == quant.BF16 {
		unit = 0x1p-8
	}
	for i, value := range b.values {
		b.slack[i] += unit * (math.Abs(value) + b.slack[i])
	}
	return b
}

// roundings is how many units of error a sum of that many terms may gather: one
// for each, or eight standard deviations once that is less.
func roundings(terms int) float64 { return min(float64(terms), 8*math.Sqrt(float64(terms))) }

// product returns a bᵀ. Summing in FP32 loses at most 2⁻²³ of Σ|a||b| for each
// term, and for each of a few scales. FP8 tensor cores (narrow) also cut each
// term, and the sum after each 32, to 13 bits below the largest number in the
// adder. That is at most the spread of the partial sums; the bound has one bit
// more for subnormal codes, whose exponents overstate them.
func product(a, b bounded, narrow bool) bounded {
	out, inner := newBounded(a.rows, b.rows), a.cols
	for i := range out.values {
		left, right := i/b.rows*inner, i%b.rows*inner
		as, aSlack, bs, bSlack := a.values[left:][:inner], a.slack[left:][:inner], b.values[right:][:inner], b.slack[right:][:inner]
		var sum, magnitude, slack, low, high float64
		for k, x := range as {
			sum += x * bs[k]
			magnitude += math.Abs(x * bs[k])
			slack += aSlack[k]*(math.Abs(bs[k])+bSlack[k]) + math.Abs(x)*bSlack[k]
			if narrow {
				low, high = min(low, sum), max(high, sum)
			}
		}
		out.values[i] = sum
		out.slack[i] = slack + (roundings(inner)+8)*0x1p-23*magnitude + (roundings(inner)+32)*0x1p-12*(high-low)
	}
	return out
}

// oracle describes the second of two passes over the same data, which is the
// first in which delayed scales are not all 1.
type oracle struct {
	recipe  quant.Recipe
	format  quant.Format
	m, k, n int
	// x and dy are already in format.
	x, weight, bias, dy []float32
	norm                *nn.NormOptions
	gamma, beta         []float32
	unfused             bool // the norm is a layer of its own
	// narrow says which products FP8 tensor cores make.
	narrow [3]bool
	// streams has the random stream that the layer gave each stochastic spec.
	streams map[quant.Spec]uint32
}

func (o *oracle) quantize(x []float32, rows, cols int, spec quant.Spec) *quant.Tensor {
	state := numeric.State{Stream: o.streams[spec], Draw: 1}
	if spec.History.Length > 0 {
		state.History, state.Observe = numeric.NewHistory(spec), true
		numeric.Quantize(x, rows, cols, spec, state)
		state.History.Update(spec)
	}
	return numeric.Quantize(x, rows, cols, spec, state)
}

func (o *oracle) operand(x []float32, rows, cols int, operand quant.Operand) bounded {
	if operand.Simulate != (quant.Spec{}) {
		x = mapped(o.quantize(mapped(x, quant.BF16.Round), rows, cols, operand.Simulate).Dequantize(), quant.BF16.Round)
	}
	spec := operand.Spec
	q := o.quantize(x, rows, cols, spec)
	b := newBounded(q.Rows, q.Cols)
	for i, value := range q.Dequantize() {
		b.values[i] = float64(value)
	}
	if spec.Format.Bits() <= 8 && o.roundsWidened() {
		b.roundTo(quant.BF16)
	}
	return b
}

// roundsWidened reports whether operands lose bits as they are widened to BF16: a
// scale for each vector that is no power of two, or a residual, must be applied then.
func (o *oracle) roundsWidened() bool {
	return slices.ContainsFunc([]quant.Spec{o.recipe.Forward.A.Spec, o.recipe.Forward.B.Spec}, func(s quant.Spec) bool {
		return s.Block != quant.Block{} && s.Scale == quant.ScaleExact || s.Outliers.Compensate
	})
}

// operands returns a tensor as it enters its first product, and its second.
func (o *oracle) operands(x []float32, rows, cols int, first, second quant.Operand) [2]bounded {
	asIs := o.operand(x, rows, cols, first)
	if second.Reuse {
		return [2]bounded{asIs, asIs.transposed()}
	}
	if second.Requantize {
		x = make([]float32, len(x))
		for i, value := range asIs.values {
			x[i] = quant.BF16.Round(float32(value))
		}
	}
	return [2]bounded{asIs, o.operand(numeric.Transpose(x, rows, cols), cols, rows, second)}
}

// results returns y and the gradients, by name.
func (o *oracle) results() map[string]bounded {
	r := o.recipe
	x := o.inputs()
	w := o.operands(o.weight, o.n, o.k, r.Forward.B, r.InputGrad.B)
	g := o.operands(o.dy, o.m, o.n, r.InputGrad.A, r.WeightGrad.A)
	y := product(x[0], w[0], o.narrow[0])
	for i := range y.values {
		bias := float64(o.format.Round(o.bias[i%o.n]))
		y.values[i] += bias
		y.slack[i] += 0x1p-23 * math.Abs(bias)
	}
	plain := o.operand(o.dy, o.m, o.n, quant.Operand{})
	results := map[string]bounded{
		"y":       y.roundTo(o.format),
		"dx":      product(g[0], w[1], o.narrow[1]).roundTo(o.format),
		"dweight": o.estimate(product(g[1], x[1], o.narrow[2])),
		"dbias":   product(o.operand(filled(1, o.m), 1, o.m, quant.Operand{}), plain.transposed(), false),
	}
	if o.norm != nil {
		results["dx"], results["dgamma"], results["dbeta"] = o.normBackward(results["dx"])
	}
	return results
}

// estimate applies the gradient estimator, whose BF16 slope may be one place off, and the pull.
func (o *oracle) estimate(dw bounded) bounded {
	if o.recipe.Estimator == (quant.Estimator{}) && o.recipe.Pull == 0 {
		return dw
	}
	weight, spec := o.weight, o.recipe.Forward.B.Spec
	if simulate := o.recipe.Forward.B.Simulate; simulate != (quant.Spec{}) {
		weight, spec = mapped(weight, quant.BF16.Round), simulate
	}
	q := o.quantize(weight, o.n, o.k, spec)
	for i, value := range weight {
		y, slope := value/(q.BlockScale(i/o.k, i%o.k)*q.Scale), 1.0
		if o.recipe.Estimator != (quant.Estimator{}) {
			slope = float64(fp4.Slope(y, spec.Format, o.recipe.Estimator))
		}
		pull := float64(o.recipe.Pull * numeric.Offset(spec.Format, y))
		dw.slack[i] = dw.slack[i]*(slope*(1+0x1p-7)+math.Abs(pull)) + 0x1p-7*math.Abs(dw.values[i]*slope)
		dw.values[i] = dw.values[i]*slope + pull*math.Abs(dw.values[i])
	}
	return dw
}

// inputs returns the operands of x, or of its norm. A device's FP32 norm is off
// in the last places, which moves the odd value to a neighbouring code. So the
// norm is also cast with far larger errors, in opposite pairs, and whatever that
// changes is allowed for.
func (o *oracle) inputs() [2]bounded {
	first, second := o.recipe.Forward.A, o.recipe.WeightGrad.B
	if o.norm == nil {
		return o.operands(o.x, o.m, o.k, first, second)
	}
	format := o.format
	if first.Spec.History.Length > 0 && first.Simulate == (quant.Spec{}) {
		format = quant.FP32
	}
	h, size, _ := o.standardized()
	cast := func(seed uint64, share float64) [2]bounded {
		random, z := rand.New(rand.NewPCG(seed, 0)), make([]float32, len(h))
		for i := range z {
			gain, shift := o.gain(i%o.k), float64(o.beta[i%o.k])
			noise := share * math.Copysign(0.5+random.Float64()/2, random.NormFloat64())
			z[i] = format.Round(float32(h[i]*gain + shift + noise*(size[i]*math.Abs(gain)+math.Abs(shift))))
		}
		return o.operands(z, o.m, o.k, first, second)
	}
	exact := cast(0, 0)
	for seed := range uint64(2) {
		for _, share := range []float64{0x1p-17, -0x1p-17} {
			for use, moved := range cast(seed, share) {
				for i, value := range moved.values {
					exact[use].slack[i] = max(exact[use].slack[i], math.Abs(value-exact[use].values[i])+moved.slack[i])
				}
			}
		}
	}
	return exact
}

func (o *oracle) gain(col int) float64 {
	if o.norm.ZeroCentered {
		return float64(o.gamma[col]) + 1
	}
	return float64(o.gamma[col])
}

// standardized returns h = (x - mean) * rstd, the size that its error is a share
// of, and each row's rstd.
func (o *oracle) standardized() (h, size, rstd []float64) {
	for row := range o.m {
		var mean, variance float64
		x := o.x[row*o.k:][:o.k]
		for _, value := range x {
			if !o.norm.RMS {
				mean += float64(value) / float64(o.k)
			}
		}
		for _, value := range x {
			variance += math.Pow(float64(value)-mean, 2) / float64(o.k)
		}
		rstd = append(rstd, 1/math.Sqrt(variance+1e-5))
		for _, value := range x {
			h = append(h, (float64(value)-mean)*rstd[row])
			size = append(size, math.Abs(h[len(h)-1])+(1+math.Abs(mean)*rstd[row])/8)
		}
	}
	return h, size, rstd
}

// normBackward carries dz's slack through the norm's gradient, which is linear in
// dz. The norm's own FP32 sums, of at most 256 terms, count as 2⁻¹⁶ of dz more.
func (o *oracle) normBackward(dz bounded) (dx, dGamma, dBeta bounded) {
	dx, dGamma, dBeta = newBounded(o.m, o.k), newBounded(1, o.k), newBounded(1, o.k)
	h, size, rstd := o.standardized()
	slack := func(i int) float64 { return dz.slack[i] + 0x1p-16*math.Abs(dz.values[i]) }
	share, centred := 1/float64(o.k), 1.0
	if o.norm.RMS {
		centred = 0
	}
	for row := range o.m {
		var meanU, meanUH, slackU, slackUH float64
		for col := range o.k {
			i, gain := row*o.k+col, o.gain(col)
			meanU += gain * dz.values[i] * share * centred
			meanUH += gain * dz.values[i] * h[i] * share
			slackU += math.Abs(gain) * slack(i) * share
			slackUH += math.Abs(gain) * slack(i) * size[i] * share
			dGamma.values[col] += dz.values[i] * h[i]
			dGamma.slack[col] += slack(i) * size[i]
			dBeta.values[col] += dz.values[i]
			dBeta.slack[col] += slack(i)
		}
		for col := range o.k {
			i, gain := row*o.k+col, o.gain(col)
			dx.values[i] = rstd[row] * (gain*dz.values[i] - meanU - h[i]*meanUH)
			dx.slack[i] = rstd[row] * (math.Abs(gain)*slack(i) + slackU + size[i]*slackUH)
		}
	}
	return dx.roundTo(o.format), dGamma, dBeta
}
