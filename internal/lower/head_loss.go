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
	// Weighted gives each row a weight of its own, which is 0 if its target is Ignored.
	Weighted bool
	Ignored  []int
}

// Shape is Op's.
func (HeadLoss) Shape(inputs ...tensor.Shape) (tensor.Shape, error) {
	return nil, cmp.Or(checkProduct(inputs[0], inputs[1]), checkTargets(inputs[0], inputs[2]))
}

func (h HeadLoss) record(r *Recorder, c *Call) (*Operand, backward) {
	x := r.tensor(c.inputs[0])
	weight := r.dense(c.inputs[1], x.Format)
	targets, losses := r.integers(c.inputs[2], Limit{size: weight.Rows, ignored: h.Ignored}), backend.NewTensor(quant.FP32, x.Rows, 1)

	// The gradients are made now, for a seed of 1, and scaled later if it is not.
	var dx backend.Tensor
	var dw backend.Gradient
	if c.Wanted[0] {
		dx = c.inputs[0].like()
	}
	if c.UnitSeed {
		dw = r.gradient(c, 1)
	} else if c.Wanted[1] {
		dw.Tensor = backend.NewTensor(quant.FP32, weight.Rows, weight.Cols)
	}
	count, gradScale := number(float64(x.Rows)), 1/float32(x.Rows)
	var shares backend.Tensor
	if h.Weighted {
		var counted *Operand
		counted, count = r.counted(Leaf(backend.Plain(targets), tensor.Shape{x.Rows}), h.Ignored)
		shares, gradScale = r.tensor(r.apply(expr.Of(expr.Div, first, second), FP32, counted, r.filled(count, counted.Shape))).Reshape(x.Rows, 1), 1
	}
	if !c.Training() {
		gradScale = 0
	}
	factor := func(t backend.Tensor, transposed bool) backend.Factor {
		return backend.Factor{Packed: backend.Plain(t), Transposed: transposed}
	}
	chunk := chunkRows(x.Rows, weight.Rows)
	for start := 0; start < x.Rows; start += chunk {
		count := min(chunk, x.Rows-start)
		rows, logits := x.Slice(start, count), backend.NewTensor(x.Format, count, weight.Rows)
		r.Emit(&backend.MatMul{A: factor(rows, false), B: factor(weight, false), Out: logits})
		loss := &backend.CrossEntropy{Logits: logits, Targets: targets.Slice(start, count), Losses: losses.Slice(start, count), GradScale: gradScale}
		if shares.Present() {
			loss.Shares = shares.Slice(start, count)
		}
		r.Emit(loss)
		if dx.Present() {
			r.Emit(&backend.MatMul{A: factor(logits, false), B: factor(weight, true), Out: dx.Slice(start, count)})
		}
		if dw.Present() {
			r.Emit(&backend.MatMul{A: factor(logits, true), B: factor(rows, true), Out: dw.Tensor, Addend: addendOf(dw)})
			dw.Accumulate = true
		}
	}
	mean := r.apply(expr.Of(expr.Div, first, second), FP32, r.reduce(written(losses), false, 0, 1), count)

	return mean, func(r *Recorder, seed *Operand) []*Operand {
		grads := make([]*Operand, 2)
		for i, grad := range []backend.Tensor{dx, dw.Tensor} {
			switch {
			case !grad.Present():
			case !c.UnitSeed:
				grads[i] = r.apply(expr.Of(expr.Mul, first, second), PrecisionOf(grad.Format), written(grad), r.filled(seed, written(grad).Shape))
			case i == 0:
				grads[i] = written(grad)
			}
		}
		return grads
	}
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
