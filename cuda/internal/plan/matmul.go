package plan

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/octocoral-ml/octocoral/cuda/internal/cublaslt"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// Product is one call of cuBLASLt.
type Product struct {
	cublaslt.Problem
	a, b, aScales, bScales, out, bias, addend, alpha, beta, workspace backend.Tensor
}

// Addresses returns where the product's tensors are, once they have their places.
func (p *Product) Addresses() cublaslt.Addresses {
	return cublaslt.Addresses{
		A: Address(p.a), B: Address(p.b), AScales: Address(p.aScales), BScales: Address(p.bScales),
		Out: Address(p.out), Bias: Address(p.bias), Addend: Address(p.addend), Alpha: Address(p.alpha), Beta: Address(p.beta),
		Workspace: Address(p.workspace),
	}
}

var scalings = map[quant.Block]cublaslt.Scaling{
	{}:                     cublaslt.ByTensor,
	{Rows: 1}:              cublaslt.ByRow,
	{Rows: 1, Cols: 128}:   cublaslt.ByStrip,
	{Rows: 128, Cols: 128}: cublaslt.ByTile,
}

// matMul reads packed weights with a kernel of ours, and leaves all the rest to cuBLASLt where it can.
// Otherwise cuBLASLt makes the bare
// product, padded, in scratch, and a kernel of ours finishes it.
func (p *plan) matMul(k *backend.MatMul) {
	if err := p.checkMatMul(k); err != nil {
		p.fail(err)
		return
	}
	if k.Out.Len() == 0 {
		return
	}
	if suitsPacked(k) {
		p.packedProduct(k, backend.Read(k.A.Codes))
		return
	}
	if isMixed(k) || k.A.Codes.Format == quant.E5M2 && k.B.Codes.Format == quant.E5M2 {
		// No version of cuBLASLt takes these pairs.
		p.matMul(&backend.MatMul{A: p.decodedFactor(k.A), B: p.decodedFactor(k.B), Out: k.Out, Bias: k.Bias, Addend: k.Addend})
		return
	}
	problem := problemOf(k)
	direct := problem
	if problem.Addend && problem.Out == quant.BF16 && address(k.Addend) == address(k.Out) {
		// If it can see that beta is 1, cuBLASLt rounds the product before adding it in place.
		direct.DeviceScalars = true
	}
	if writesOutDirectly(direct, k) && (p.supported == nil || p.supported(direct)) {
		p.multiply(k, &Product{Problem: direct, out: k.Out, bias: k.Bias, addend: k.Addend})
		return
	}
	if problem.Bias || problem.Addend || problem.A.Format == quant.FP32 {
		problem.Out = quant.FP32 // so that the result is rounded once
	}
	problem.Bias, problem.Addend = false, false
	problem.M, problem.N = backend.RoundUp(problem.M, productRun), backend.RoundUp(problem.N, productRun)
	bare := p.scratch(problem.Out, problem.M, problem.N)
	p.multiply(k, &Product{Problem: problem, out: bare})
	p.launch(variant{file: "products/matmul.cu", entry: "matmul_finish"}, alongRows(k.Out.Rows, (k.Out.Cols+3)/4),
		bare, bare.Cols, bare.Format == quant.BF16, k.Bias, k.Addend, k.Out, k.Out.Cols, k.Out.Format == quant.BF16)
}

func (p *plan) checkMatMul(k *backend.MatMul) error {
	a, b := k.A.Codes.Format, k.B.Codes.Format
	m, inner := k.A.Shape()
	n, otherInner := k.B.Shape()
	switch {
	case inner != otherInner || k.Out.Rows != m || k.Out.Cols != n:
		return fmt.Errorf("%dx%d by the transpose of %dx%d does not give %dx%d", m, inner, n, otherInner, k.Out.Rows, k.Out.Cols)
	case a == b && (a == quant.FP32 || a == quant.BF16), isMixed(k):
		return nil
	case k.A.Transposed || k.B.Transposed || !(backend.Info{FP8: true, ScaledFP8: true}).MultipliesFP8(k.A.Spec, k.B.Spec):
		return fmt.Errorf("no GPU multiplies these %v and %v factors as they are; widen them to BF16", a, b)
	case !p.info.FP8:
		return errors.New("FP8 products need compute capability 8.9; widen the factors to BF16")
	case !p.info.MultipliesFP8(k.A.Spec, k.B.Spec):
		return errors.New("FP8 scaled by row or block needs compute capability 9.0 and cuBLASLt 12.9; upgrade it, or widen the factors to BF16")
	}
	return nil
}

// decodedFactor returns f in FP32.
func (p *plan) decodedFactor(f backend.Factor) backend.Factor {
	if f.Codes.Format == quant.FP32 {
		return f
	}
	values := p.scratch(quant.FP32, f.Codes.Rows, f.Codes.Cols)
	if f.Codes.Format == quant.BF16 {
		p.store(backend.ReadScaled(f.Packed), values)
	} else {
		p.add(&backend.Widen{In: f.Packed, Out: values})
	}
	return backend.Factor{Packed: backend.Plain(values), Transposed: f.Transposed}
}

// productRun is the multiple of elements that M and N must be where they matter.
const productRun = 8

// problemOf states k for cuBLASLt, with K padded so that rows along it are aligned.
func problemOf(k *backend.MatMul) cublaslt.Problem {
	factor := func(f backend.Factor) cublaslt.Factor {
		described := cublaslt.Factor{Format: f.Codes.Format, Transposed: f.Transposed}
		if f.BlockScales.Present() {
			described.Scaling = scalings[f.Spec.Block]
		}
		return described
	}
	_, inner := k.A.Shape()
	problem := cublaslt.Problem{
		M: k.Out.Rows, N: k.Out.Cols, K: max(inner, 1), A: factor(k.A), B: factor(k.B),
		Out: k.Out.Format, Bias: k.Bias.Present(), Addend: k.Addend.Present(),
	}
	bits := problem.A.Format.Bits()
	if !k.A.Transposed || !k.B.Transposed {
		problem.K = backend.RoundUp(problem.K, 8*cublaslt.Alignment/bits)
	}
	if bits == 8 {
		// Block scales are applied between partial sums, which fast accumulation skips.
		problem.FastAccumulation = k.FastAccumulation && problem.A.Scaling != cublaslt.ByStrip
	} else {
		problem.DeviceScalars = k.A.Scale.Present() || k.B.Scale.Present()
	}
	return problem
}

// writesOutDirectly applies cuBLASLt's documented rules on the output and the epilogue.
func writesOutDirectly(problem cublaslt.Problem, k *backend.MatMul) bool {
	switch {
	case problem.N%productRun != 0:
		return false
	case problem.M%productRun != 0 && (problem.A.Transposed || problem.A.Scaling == cublaslt.ByStrip):
		return false
	case problem.A.Format == quant.FP32 && problem.Out != quant.FP32:
		return false
	case problem.A.Format.Bits() == 8 && problem.Out == quant.FP32 && problem.Bias: // it would want a BF16 bias
		return false
	default:
		return suitsCuBLASLt(k.Out) && suitsCuBLASLt(k.Bias) && suitsCuBLASLt(k.Addend)
	}
}

func suitsCuBLASLt(t backend.Tensor) bool { return address(t)%cublaslt.Alignment == 0 }

// multiply gives call, whose output is set, k's factors in the shape of its problem, and adds it.
func (p *plan) multiply(k *backend.MatMul, call *Product) {
	call.a, call.b = p.factorCodes(k.A, call.M, call.K), p.factorCodes(k.B, call.N, call.K)
	switch {
	case call.A.Scaling != cublaslt.ByTensor:
		call.aScales, call.bScales = p.blockScales(k, call.Problem)
	case call.A.Format.Bits() == 8:
		call.aScales, call.bScales = p.scalar(k.A.Scale), p.scalar(k.B.Scale)
	default:
		call.alpha = p.jointScale(k.A.Scale, k.B.Scale)
	}
	if call.DeviceScalars {
		var beta float32
		if call.Addend {
			beta = 1
		}
		call.alpha, call.beta = cmp.Or(call.alpha, p.constant(1)), p.constant(beta)
	}
	p.steps = append(p.steps, Step{Kernel: p.kernels, Product: call})
}

// constant returns an alpha or a beta on the device.
func (p *plan) constant(value float32) backend.Tensor {
	return tableOf(p, 1, func(int) float32 { return value })
}
