package autograd

import (
	"cmp"
	"fmt"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/quant"
)

// HeadLoss returns the mean cross-entropy between the logits x Wᵀ and targets, as
// a float32 scalar. x has shape (..., C), weight (V, C), and targets holds one
// class for each row of x. The product is in x's dtype. name is the layer's, for
// errors.
//
// The logits are never stored whole: each chunk of rows turns into its own
// gradient in place, and is used up before the next is made.
func HeadLoss(name string, x, weight, targets *gorgonia.Node) (*gorgonia.Node, error) {
	a := &application{name: cmp.Or(name, "head"), record: recordHeadLoss, output: port{dtype: tensor.Float32}}
	if err := cmp.Or(checkProduct(x, weight), checkIDs("target tensor", targets)); err != nil {
		return nil, a.wrap(err)
	}
	if rows, _ := matrixOf(x.Shape()); targets.Shape().TotalSize() != rows {
		return nil, a.wrap(fmt.Errorf("targets %v do not give one class for each row of input %v", targets.Shape(), x.Shape()))
	}
	a.inputs = []port{2: {vocabulary: weight.Shape()[0]}}
	return apply(a, x, weight, targets)
}

func recordHeadLoss(r *recorder, c call) (*operand, recordBackward) {
	x := r.tensor(c.inputs[0])
	weight := r.dense(c.inputs[1], x.Format)
	targets, losses := c.inputs[2].source.X.Reshape(x.Rows, 1), backend.NewTensor(quant.FP32, x.Rows, 1)

	// The gradients are made now, for a seed of 1, and scaled later if it is not.
	var dx backend.Tensor
	var dw backend.Gradient
	if c.wanted[0] {
		dx = c.inputs[0].like()
	}
	if c.unitSeed {
		dw = r.gradient(c, 1)
	} else if c.wanted[1] {
		dw.Tensor = backend.NewTensor(quant.FP32, weight.Rows, weight.Cols)
	}
	var gradScale float32
	if c.training() {
		gradScale = 1 / float32(x.Rows)
	}
	factor := func(t backend.Tensor, transposed bool) backend.Factor {
		return backend.Factor{Packed: backend.Plain(t), Transposed: transposed}
	}
	chunk := chunkRows(x.Rows, weight.Rows)
	for first := 0; first < x.Rows; first += chunk {
		count := min(chunk, x.Rows-first)
		rows, logits := x.Slice(first, count), backend.NewTensor(x.Format, count, weight.Rows)
		r.Emit(&backend.MatMul{A: factor(rows, false), B: factor(weight, false), Out: logits})
		r.Emit(&backend.CrossEntropy{Logits: logits, Targets: targets.Slice(first, count), Losses: losses.Slice(first, count), GradScale: gradScale})
		if dx.Present() {
			r.Emit(&backend.MatMul{A: factor(logits, false), B: factor(weight, true), Out: dx.Slice(first, count)})
		}
		if dw.Present() {
			r.Emit(&backend.MatMul{A: factor(logits, true), B: factor(rows, true), Out: dw.Tensor, Addend: addendOf(dw)})
			dw.Accumulate = true
		}
	}
	loss := backend.NewTensor(quant.FP32, 1, 1)
	r.Emit(&backend.Mean{In: losses, Out: loss})

	return r.wrote(loss), func(r *recorder, seed *operand) []*operand {
		grads := make([]*operand, 2)
		for i, grad := range []backend.Tensor{dx, dw.Tensor} {
			switch {
			case !grad.Present():
			case !c.unitSeed:
				grads[i] = r.formula(backend.Source{X: grad, Scale: r.tensor(seed), Format: grad.Format})
			case i == 0:
				grads[i] = r.wrote(grad)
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
