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
// stored whole: each chunk of rows turns into its own gradient in place, and is used up
// before the next is made.
type HeadLoss struct {
	// Counts has the device count the rows whose targets are not Ignored, and scale their gradients.
	Counts  bool
	Ignored []int
}

// Shape is Op's.
func (HeadLoss) Shape(inputs ...tensor.Shape) (tensor.Shape, error) {
	return nil, cmp.Or(checkProduct(inputs[0], inputs[1]), checkTargets(inputs[0], inputs[2]))
}

func (h HeadLoss) record(r *Recorder, c *Call) (*Operand, backward) {
	x := r.tensor(c.inputs[0])
	weight := r.dense(c.inputs[1], x.Format)
	all := backend.CrossEntropy{
		Targets: r.integers(c.inputs[2], Limit{size: weight.Rows, ignored: h.Ignored}), Losses: backend.NewTensor(quant.FP32, x.Rows, 1),
	}
	count, seeded := h.scale(r, c, &all)

	// The gradients are made now. Unless they have their seed, they are scaled later.
	var dx backend.Tensor
	var dw backend.Gradient
	if c.Wanted[0] {
		dx = c.inputs[0].like()
	}
	if seeded {
		dw = r.gradient(c, 1)
	} else if c.Wanted[1] {
		dw.Tensor = backend.NewTensor(quant.FP32, weight.Rows, weight.Cols)
	}
	factor := func(t backend.Tensor, transposed bool) backend.Factor {
		return backend.Factor{Packed: backend.Plain(t), Transposed: transposed}
	}
	chunk := chunkRows(x.Rows, weight.Rows)
	if h.Counts && r.info.BF16 && x.Format == quant.BF16 {
		// Each chunk reads and writes all of dW, which tensor cores outrun below 4096 rows.
		// Without Counts, the bits of the shorter chunks are promised.
		chunk = chunkRows(x.Rows, min(weight.Rows, 1<<16))
	}
	for start := 0; start < x.Rows; start += chunk {
		count := min(chunk, x.Rows-start)
		rows, logits, part := x.Slice(start, count), backend.NewTensor(x.Format, count, weight.Rows), all
		part.Logits, part.Targets, part.Losses = logits, all.Targets.Slice(start, count), all.Losses.Slice(start, count)
		if h.Counts {
			part.Counted = all.Counted.Slice(start, count)
		}
		r.Emit(&backend.MatMul{A: factor(rows, false), B: factor(weight, false), Out: logits})
		r.Emit(&part)
		if dx.Present() {
			r.Emit(&backend.MatMul{A: factor(logits, false), B: factor(weight, true), Out: dx.Slice(start, count)})
		}
		if dw.Present() {
			r.Emit(&backend.MatMul{A: factor(logits, true), B: factor(rows, true), Out: dw.Tensor, Addend: addendOf(dw)})
			dw.Accumulate = true
		}
	}
	mean := r.apply(expr.Of(expr.Div, first, second), FP32, r.reduce(written(all.Losses), false, 0, 1), count)

	return mean, func(r *Recorder, seed *Operand) []*Operand {
		grads := make([]*Operand, 2)
		for i, grad := range []backend.Tensor{dx, dw.Tensor} {
			switch {
			case !grad.Present():
			case !seeded:
				grads[i] = r.apply(expr.Of(expr.Mul, first, second), PrecisionOf(grad.Format), written(grad), r.filled(seed, written(grad).Shape))
			case i == 0:
				grads[i] = written(grad)
			}
		}
		return grads
	}
}

// scale tells k which rows count, and how to scale their gradients. It returns the mean's
// divisor, and whether that scale has the seed in it.
func (h HeadLoss) scale(r *Recorder, c *Call, k *backend.CrossEntropy) (count *Operand, seeded bool) {
	rows := k.Targets.Rows
	if !h.Counts {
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

// chunkRows divides rows evenly, in whole tiles of the product where it can.
func chunkRows(rows, vocabulary int) int {
	const tile = 128
	chunks := (rows*vocabulary + program.ChunkElements - 1) / program.ChunkElements
	chunk := (rows + chunks - 1) / chunks
	if chunk > tile {
		return backend.RoundUp(chunk, tile)
	}
	return chunk
}
