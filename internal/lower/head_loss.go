package lower

import (
	"cmp"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/quant"
)

// HeadLoss is the mean cross-entropy between the logits x Wᵀ and targets. The logits are never
// stored whole: each chunk of rows turns into its own gradient, and is used up before the next is made.
type HeadLoss struct {
	// Counts has the device count the rows whose targets are not Ignored, and scale their gradients.
	Counts  bool
	Ignored []int
	// Recipe, where HasRecipe says so, takes the place of products in x's format.
	Recipe    quant.Recipe
	HasRecipe bool
}

// Shape is Op's.
func (HeadLoss) Shape(inputs ...tensor.Shape) (tensor.Shape, error) {
	return nil, cmp.Or(checkProduct(inputs[0], inputs[1]), checkTargets(inputs[0], inputs[2]))
}

// headChunk is some rows of a head. Its dx and dw are absent unless they are wanted.
type headChunk struct {
	first int // of its rows, among all
	x, dx backend.Tensor
	dw    backend.Gradient
	// logits lacks its factors.
	logits *backend.MatMul
	loss   *backend.CrossEntropy
}

func (h HeadLoss) record(r *Recorder, c *Call) (*Operand, backward) {
	x := r.tensor(c.inputs[0])
	classes, _ := c.inputs[1].matrix()
	weight, bias := h.padded(r, r.dense(c.inputs[1], x.Format))
	all := backend.CrossEntropy{
		Targets: r.integers(c.inputs[2], Limit{size: classes, ignored: h.Ignored}), Losses: backend.NewTensor(quant.FP32, x.Rows, 1),
	}
	count, seeded := h.scale(r, c, &all)

	// The gradients are made now. Unless they have their seed, they are scaled later.
	var dx backend.Tensor
	var dw backend.Gradient
	if c.Wanted[0] {
		dx = c.inputs[0].like()
	}
	direct := seeded && weight.Rows == classes && !correctsWeightGrad(h.Recipe)
	if direct {
		dw = r.gradient(c, 1)
	} else if c.Wanted[1] {
		dw.Tensor = backend.NewTensor(quant.FP32, weight.Rows, weight.Cols)
	}
	products := headProducts(plainHead{weight})
	if h.HasRecipe {
		products = newCastHead(r, c, h.Recipe, weight, &all)
	}
	for start, rows := 0, h.chunkRows(r, x, weight.Rows); start < x.Rows; start += rows {
		part := func(t backend.Tensor) backend.Tensor {
			if !t.Present() {
				return t
			}
			return t.Slice(start, min(rows, x.Rows-start))
		}
		loss := all
		loss.Logits = backend.NewTensor(x.Format, part(x).Rows, weight.Rows)
		loss.Targets, loss.Losses, loss.Counted = part(all.Targets), part(all.Losses), part(all.Counted)
		products.record(r, headChunk{first: start, x: part(x), dx: part(dx), dw: dw, logits: &backend.MatMul{Out: loss.Logits, Bias: bias}, loss: &loss})
		dw.Accumulate = true
	}
	if dw.Present() {
		dw.Tensor = products.finish(r, dw.Tensor).Slice(0, classes)
	}
	mean := r.apply(expr.Of(expr.Div, first, second), FP32, r.reduce(written(all.Losses), false, 0, 1), count)

	return mean, func(r *Recorder, seed *Operand) []*Operand {
		grads := make([]*Operand, 2)
		for i, grad := range []backend.Tensor{dx, dw.Tensor} {
			switch {
			case !grad.Present():
			case !seeded:
				grads[i] = r.apply(expr.Of(expr.Mul, first, second), PrecisionOf(grad.Format), written(grad), r.filled(seed, written(grad).Shape))
			case i == 0 || !direct:
				grads[i] = written(grad)
			}
		}
		return grads
	}
}

// padded adds classes to a weight whose rows of logits tensor cores could not take as they are. The
// bias gives those no probability. A recipe's casts must see the same matrix on every device.
func (h HeadLoss) padded(r *Recorder, weight backend.Tensor) (padded, bias backend.Tensor) {
	// A softmax's arithmetic is exact on a power of two, however large.
	const run, tile, never = 16, 128, -0x1p100
	classes, onTensorCores := weight.Rows, r.info.BF16 && weight.Format == quant.BF16
	if classes%run == 0 || !h.HasRecipe && !onTensorCores {
		return weight, bias
	}
	padded = backend.NewTensor(weight.Format, backend.RoundUp(classes, tile), weight.Cols)
	r.Emit(&backend.Cast{Source: backend.Read(weight), Dense: padded.Slice(0, classes)})
	r.Emit(&backend.Cast{Source: number(0, padded.Rows-classes, padded.Cols).source(), Dense: padded.Slice(classes, padded.Rows-classes)})
	spare := expr.Of(expr.Select, expr.Of(expr.Less, first, expr.Number(float64(classes))), expr.Number(0), expr.Number(never))
	return padded, r.tensor(r.apply(spare, PrecisionOf(weight.Format), generated(backend.Position, 0, tensor.Shape{padded.Rows})))
}

// scale tells k which rows count, and how to scale their gradients. It returns the mean's
// divisor, and whether that scale has the seed in it.
func (h HeadLoss) scale(r *Recorder, c *Call, k *backend.CrossEntropy) (count *Operand, seeded bool) {
	rows := k.Targets.Rows
	if !h.Counts || h.HasRecipe && len(h.Ignored) == 0 && c.UnitSeed {
		if c.Training() {
			k.GradScale = 1 / float32(rows)
		}
		return number(float64(rows)), c.UnitSeed
	}
	counted, count := r.counted(Leaf(backend.Plain(k.Targets), tensor.Shape{rows}), h.Ignored)
	if k.Counted = r.tensor(counted).Reshape(rows, 1); c.Training() {
		k.GradScale, k.Factor = 1, r.tensor(r.apply(expr.Of(expr.Div, first, second), FP32, cmp.Or(c.seed, number(1)), count))
	}
	return count, c.seed != nil
}

// chunkRows divides x's rows evenly, in whole tiles of the product where it can.
func (h HeadLoss) chunkRows(r *Recorder, x backend.Tensor, classes int) int {
	const manyClasses, narrow = 1 << 16, 1024
	tile := 128
	if h.HasRecipe {
		tile = 256
		if classes <= manyClasses && x.Cols <= narrow {
			classes = (classes + 1) / 2 // or the product of dx would have too few tiles to fill a GPU evenly
		}
	}
	if h.HasRecipe || h.Counts && r.info.BF16 && x.Format == quant.BF16 {
		// Each chunk reads and writes all of dW, which tensor cores outrun below 4096 rows.
		// Without Counts, the bits of the shorter chunks are promised.
		classes = min(classes, manyClasses)
	}
	chunks := (x.Rows*classes + program.ChunkElements - 1) / program.ChunkElements
	chunk := (x.Rows + chunks - 1) / chunks
	if chunk > tile {
		return backend.RoundUp(chunk, tile)
	}
	return chunk
}
