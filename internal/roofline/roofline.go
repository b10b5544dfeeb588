// Package roofline counts the least work that a kernel has to do.
package roofline

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// Operations counts the arithmetic of a kernel's matrix products: 0 if it has none.
func Operations(kernel backend.Kernel) float64 {
	switch k := kernel.(type) {
	case *backend.MatMul:
		_, inner := k.A.Shape()
		return 2 * float64(k.Out.Len()) * float64(inner)
	case *backend.Chain:
		return Operations(k.First)
	case *backend.BatchedMatMul:
		return float64(k.Batch) * Operations(k.Part(0))
	case *backend.Attention:
		return 2 * attentionProduct(k)
	case *backend.AttentionBackward:
		return 5 * attentionProduct(&k.Forward)
	default:
		return 0
	}
}

// attentionProduct counts one of attention's products, less the triangle that a causal
// mask hides. Lengths are known only to the device, so every sequence counts as full.
func attentionProduct(a *backend.Attention) float64 {
	shape := a.Shape()
	keys := float64(shape.Keys)
	if a.Causal {
		keys -= float64(shape.Queries) / 2
	}
	return 2 * float64(a.Out.Len()) * keys
}

// otherColumns counts the bytes of their tensors that parts leave out.
func otherColumns(parts ...backend.Columns) (bytes int) {
	for _, c := range parts {
		bytes += c.Size() - c.Rows*c.Row(0).Size()
	}
	return bytes
}

// Bytes counts each tensor once, and again for each further pass that the
// kernel must make: to write what it has read, or to find an amax first.
func Bytes(kernel backend.Kernel) (bytes int) {
	backend.Visit(kernel, func(t backend.Tensor, _ backend.Access) { bytes += t.Size() })
	switch k := kernel.(type) {
	case *backend.Chain:
		bytes = Bytes(k.First)
		for i, f := range k.Then {
			input := backend.ChainInput(k.First, f.Kernel).Size()
			if second, ok := f.Kernel.(*backend.Cast); ok && i > 0 {
				bytes += second.Cols.Codes.Size() // its inputs are at hand
			} else if bytes += Bytes(f.Kernel) - input; f.Discard {
				bytes -= input
			}
		}
	case *backend.Cast:
		seen := map[backend.Tensor]bool{}
		for _, v := range k.Source.Inputs {
			if seen[v.Tensor] {
				bytes -= v.Tensor.Size() // another view of it
			} else if measures(k.Rows) || measures(k.Cols) {
				bytes += v.Tensor.Size()
			}
			seen[v.Tensor] = true
		}
	case *backend.Attention:
		bytes -= otherColumns(k.Q, k.K, k.V)
	case *backend.AttentionBackward:
		bytes -= otherColumns(k.Forward.Q, k.Forward.K, k.Forward.V, k.DQ, k.DK, k.DV)
	case *backend.CrossEntropy:
		if k.GradScale != 0 {
			bytes += k.Logits.Size()
		}
	case *backend.AddFP8:
		bytes += 2*k.Sum.Codes.Size() + k.Addend.Size()
	case *backend.AdamW:
		for _, t := range k.Tensors {
			bytes += updateBytes(t.WeightUpdate, t.M.Codes.Size()+t.V.Codes.Size(), t.Grad.Codes.Size())
		}
	case *backend.Muon:
		for _, t := range k.Tensors {
			bytes += updateBytes(t.WeightUpdate, 0, directionBytes(t.Parts))
		}
	case *backend.Momentum:
		for _, t := range k.Tensors {
			if bytes += t.M.Codes.Size() + 2*directionBytes(t.Parts); t.M.Scale.Present() {
				bytes += t.M.Codes.Size() + t.Grad.Codes.Size()
			}
		}
	}
	return bytes
}

// updateBytes counts an update's further passes, given the bytes of its moments and of what it only reads.
func updateBytes(t backend.WeightUpdate, moments, inputs int) int {
	state := t.Weight.Codes.Size() + moments
	if t.Weight.Scale.Present() || measures(t.Rows) || measures(t.Cols) {
		return 2*state + inputs
	}
	return state
}

// measures reports whether a target's scale needs a pass of its own.
func measures(t backend.Target) bool {
	whole := t.Spec.Block.Rows == 0 || t.Spec.Block.Cols == 0 || t.Spec.Scale == quant.ScaleTwoLevel
	return t.Present() && whole && t.Spec.History.Length == 0
}

func directionBytes(parts []backend.MuonPart) (bytes int) {
	for _, part := range parts {
		bytes += part.X.Size()
	}
	return bytes
}
