package lower

import (
	"math"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// headProducts is a way to make a head's three products.
type headProducts interface {
	record(r *Recorder, chunk headChunk)
	// finish returns the weight's gradient, given the sum over the chunks.
	finish(r *Recorder, dw backend.Tensor) backend.Tensor
}

// plainHead multiplies in the weight's format. The logits become their gradient in place.
type plainHead struct{ weight backend.Tensor }

func (h plainHead) record(r *Recorder, c headChunk) {
	factor := func(t backend.Tensor, transposed bool) backend.Factor {
		return backend.Factor{Packed: backend.Plain(t), Transposed: transposed}
	}
	c.logits.A, c.logits.B = factor(c.x, false), factor(h.weight, false)
	r.Emit(c.logits)
	r.Emit(c.loss)
	if c.dx.Present() {
		r.Emit(&backend.MatMul{A: factor(c.logits.Out, false), B: factor(h.weight, true), Out: c.dx})
	}
	if c.dw.Present() {
		r.Emit(&backend.MatMul{A: factor(c.logits.Out, true), B: factor(c.x, true), Out: c.dw.Tensor, Addend: addendOf(c.dw)})
	}
}

func (plainHead) finish(_ *Recorder, dw backend.Tensor) backend.Tensor { return dw }

// castHead casts its factors as a Linear does, a chunk at a time.
type castHead struct {
	recipe quant.Recipe
	uses   [3]uses
	how    [3]scaling
	dense  backend.Tensor
	weight prepared
	wide   widened
	// share is the gradient of a row's loss.
	share *Operand
	// kept is keptShare, where the gradient takes a fixed scale.
	kept float64
}

func newCastHead(r *Recorder, c *Call, recipe quant.Recipe, weight backend.Tensor, loss *backend.CrossEntropy) *castHead {
	// Beside its one large term, a fast sum would drop a row's thousands of small probabilities.
	recipe.InputGrad.FastAccumulation, recipe.WeightGrad.FastAccumulation = false, false
	h := &castHead{recipe: recipe, uses: planUses(recipe, r.info, c.Wanted[0], c.Wanted[1]), how: r.scalings(c, recipe), dense: weight, wide: widened{}}
	r.SharesScales = true
	h.weight = r.prepare(written(weight), h.uses[weights.Weight], h.how[weights.Weight], backend.Gradient{}, h.wide)
	if !c.Training() {
		return h
	}
	if h.share = number(float64(loss.GradScale)); loss.Factor.Present() {
		h.share = Leaf(backend.Plain(loss.Factor), nil)
	}
	// softmax - onehot lies in [-1, 1], so one scale for the whole gradient need not wait for its amax.
	h.how[weights.Gradient] = scaling{role: weights.Gradient, namesakes: c.Namesakes, histories: h.how[weights.Gradient].histories, bound: h.share}
	if spec := h.uses[weights.Gradient].asIs.Spec; takesFixedScale(spec) {
		h.kept = keptShare(spec, weight.Format)
	}
	return h
}

func (h *castHead) record(r *Recorder, c headChunk) {
	input := r.prepare(written(c.x), h.uses[weights.Input], h.how[weights.Input], backend.Gradient{}, h.wide)
	r.multiply(c.logits, input.asIs, h.weight.asIs, h.recipe.Forward, h.wide)
	c.loss.GradScale, c.loss.Factor = 0, backend.Tensor{} // the gradient's cast computes it
	if h.share == nil {
		r.Emit(c.loss)
		return
	}
	c.loss.LogSums = backend.NewTensor(quant.FP32, c.x.Rows, 1)
	r.Emit(c.loss)
	g := r.prepare(h.gradient(r, c), h.uses[weights.Gradient], h.how[weights.Gradient], backend.Gradient{}, h.wide)
	if c.dx.Present() {
		r.multiply(&backend.MatMul{Out: c.dx}, g.asIs, h.weight.transposed, h.recipe.InputGrad, h.wide)
	}
	if c.dw.Present() {
		r.multiply(&backend.MatMul{Out: c.dw.Tensor, Addend: addendOf(c.dw)}, g.transposed, input.transposed, h.recipe.WeightGrad, h.wide)
	}
}

// gradient returns the formula (softmax - onehot) * share. A row that is not counted has no
// probabilities under its LogSums, and no loss.
func (h *castHead) gradient(r *Recorder, c headChunk) *Operand {
	rows, classes := c.loss.Logits.Rows, c.loss.Logits.Cols
	byRow := func(t backend.Tensor) *Operand { return Leaf(backend.Plain(t), tensor.Shape{rows}) }
	missed := expr.Of(expr.Neg, expr.Of(expr.Expm1, expr.Of(expr.Neg, first))) // 1 - the target's probability
	if spec := h.uses[weights.Gradient].asIs.Spec; takesFixedScale(spec) {
		missed = expr.Of(expr.Mul, missed, expr.Number(h.kept))
		missed = dithered(missed, expr.Of(expr.Add, second, expr.Number(float64(c.first))), spec.Format)
	}
	atTarget := r.apply(expr.Of(expr.Neg, missed), FP32, byRow(c.loss.Losses), generated(backend.Position, 0, tensor.Shape{rows}))

	logits, logSum, class, target, own, share := first, second, third, expr.In(3), expr.In(4), expr.In(5)
	formula := expr.Of(expr.Mul, expr.Of(expr.Select, expr.Of(expr.Equal, class, target), own, expr.Of(expr.Exp, expr.Of(expr.Sub, logits, logSum))), share)
	return r.apply(formula, PrecisionOf(c.loss.Logits.Format), written(c.loss.Logits), r.spread(byRow(c.loss.LogSums), 1, classes),
		r.spread(generated(backend.Position, 0, tensor.Shape{classes}), 0, rows), r.spread(byRow(c.loss.Targets), 1, classes),
		r.spread(atTarget, 1, classes), r.filled(h.share, tensor.Shape{rows, classes}))
}

// keptShare is what is left of the sum of many probabilities, once each is rounded to one format and cast. They
// spread evenly over exponents, so each interval has more below its middle than above, and rounding to the nearest
// loses 0.3% in E5M2. The target's entry must lose as much, for the reason that dithered gives.
func keptShare(spec quant.Spec, from quant.Format) float64 {
	if spec.Rounding == quant.RoundStochastic {
		return 1
	}
	const samples = 1 << 12
	var sum float64
	for i := range samples {
		p := float32(math.Exp2((float64(i) + 0.5) / samples))
		sum += float64(spec.Format.Round(from.Round(p)) / p)
	}
	return sum / samples
}

// dithered rounds x, in [0, 1], up or down to the values of an FP8 format whose largest stands for 1,
// so that the mean over rows is right.
//
// The targets' entries crowd just below 1, so to the nearest value most would err the same way. The rows of
// the gradient would then not sum to zero, and all classes' weights would drift together, with nothing in
// the loss to pull them back.
func dithered(x, row *expr.Expr, format quant.Format) *expr.Expr {
	mantissa := map[quant.Format]int{quant.E4M3: 3, quant.E5M2: 2}[format]
	times := func(e *expr.Expr, factor float64) *expr.Expr { return expr.Of(expr.Mul, e, expr.Number(factor)) }
	scaled, leastNormal := times(x, float64(format.Max())), expr.Number(float64(format.Decode(1<<mantissa)))
	exponent := expr.Of(expr.Floor, times(expr.Of(expr.Log, expr.Of(expr.Max, scaled, leastNormal)), math.Log2E))
	step := times(expr.Of(expr.Pow, expr.Number(2), exponent), math.Ldexp(1, -mantissa))
	turns := times(row, math.Phi-1) // whose fractions cover [0, 1) evenly
	steps := expr.Of(expr.Floor, expr.Of(expr.Add, expr.Of(expr.Div, scaled, step), expr.Of(expr.Sub, turns, expr.Of(expr.Floor, turns))))
	return times(expr.Of(expr.Mul, steps, step), 1/float64(format.Max()))
}

func (h *castHead) finish(r *Recorder, dw backend.Tensor) backend.Tensor {
	if !correctsWeightGrad(h.recipe) {
		return dw
	}
	out := backend.Gradient{Tensor: backend.NewTensor(quant.FP32, dw.Rows, dw.Cols)}
	r.estimate(&backend.Estimate{Grad: dw, Weight: backend.Plain(h.dense), Format: h.dense.Format, Out: out}, h.recipe, h.weight)
	return out.Tensor
}
