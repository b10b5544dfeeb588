package plan

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/quant"
)

// batchedMatMul is one call of cuBLASLt, on copies that are padded where it needs that.
func (p *plan) batchedMatMul(k *backend.BatchedMatMul) {
	part := k.Part(0)
	if err := p.checkMatMul(part); err != nil {
		p.fail(err)
		return
	}
	problem := problemOf(part)
	problem.Batch = k.Batch
	for _, side := range []*int{&problem.M, &problem.N, &problem.K} {
		*side = backend.RoundUp(*side, productRun)
	}
	if problem.A.Format == quant.FP32 {
		problem.Out = quant.FP32
	}
	padded := func(t backend.Tensor, format quant.Format, rows, cols int) backend.Tensor {
		whole, inside := p.stack(t, k.Batch, format, rows, cols)
		if whole != t {
			p.store(backend.Source{Rows: whole.Rows, Cols: whole.Cols, Expr: expr.Number(0)}, whole)
			p.scatter(&backend.Scatter{Source: backend.Read(t), Out: inside})
		}
		return whole
	}
	factor := func(f backend.Factor, outer int) backend.Tensor {
		if f.Transposed {
			return padded(f.Codes, f.Codes.Format, problem.K, outer)
		}
		return padded(f.Codes, f.Codes.Format, outer, problem.K)
	}
	out, inside := p.stack(k.Out, k.Batch, problem.Out, problem.M, problem.N)
	call := &Product{Problem: problem, a: factor(k.A, problem.M), b: factor(k.B, problem.N), out: out}
	if k.Addend.Present() {
		call.addend = padded(k.Addend, problem.Out, problem.M, problem.N)
		call.DeviceScalars, call.alpha, call.beta = true, p.constant(k.Alpha), p.constant(k.Beta)
	}
	p.steps = append(p.steps, Step{Kernel: p.kernels, Product: call})
	if out != k.Out {
		p.store(backend.Source{Rows: k.Out.Rows, Cols: k.Out.Cols, Expr: expr.In(0), Inputs: []backend.View{inside}}, k.Out)
	}
}

// stack returns t if it is batch aligned matrices of rows x cols in format. Otherwise it
// returns scratch that is, and the places in it of t's elements.
func (p *plan) stack(t backend.Tensor, batch int, format quant.Format, rows, cols int) (backend.Tensor, backend.View) {
	if t.Format == format && t.Rows == batch*rows && t.Cols == cols && suitsCuBLASLt(t) {
		return t, backend.ViewOf(t)
	}
	padded := p.scratch(format, batch*rows, cols)
	axes := []backend.Axis{{Size: batch, Stride: rows * cols}, {Size: t.Rows / batch, Stride: cols}, {Size: t.Cols, Stride: 1}}
	return padded, backend.View{Tensor: padded, Layout: backend.NewLayout(0, axes...)}
}
