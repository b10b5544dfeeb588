package autograd

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/internal/graph"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/internal/numeric"
)

// RotateOptions configure [Rotate].
type RotateOptions struct {
	// Name is the layer's name in errors.
	Name string
	// Frequencies has one for each pair of a head's elements, in radians per token. So a head
	// is twice as wide.
	Frequencies []float32
}

// Rotate gives x, of shape (..., T, heads * D), its rotary position embedding. In each head
// of token t, counted from 0, elements i and i + D/2 turn by the FP32 angle a = t * Frequencies[i]:
//
//	y[i] = x[i] cos a - x[i + D/2] sin a,  y[i + D/2] = x[i + D/2] cos a + x[i] sin a
func Rotate(x *gorgonia.Node, options RotateOptions) (*gorgonia.Node, error) {
	op, err := newRotation(options.Frequencies)
	return apply(&graph.Application{Name: cmp.Or(options.Name, "rotation"), Op: op}, cmp.Or(checkActivations(x), err), x)
}

func newRotation(frequencies []float32) (lower.Rotate, error) {
	if len(frequencies) == 0 {
		return lower.Rotate{}, errors.New("it has no frequencies: give one for each pair of a head's elements")
	} else if !numeric.AllFinite(frequencies) {
		return lower.Rotate{}, errors.New("a frequency is not finite")
	}
	return lower.Rotate{Frequencies: slices.Clone(frequencies)}, nil
}

// RotaryAttentionOptions configure [RotaryAttention].
type RotaryAttentionOptions struct {
	// Name is the layer's name in errors.
	Name string
	// Heads is the number of query heads. KeyValueHeads divides it, and is Heads by default.
	Heads, KeyValueHeads int
	// Frequencies are as for [Rotate]: D/2 of them.
	Frequencies []float32
	// QueryNorm and KeyNorm, if set, apply to each head before the rotation.
	QueryNorm, KeyNorm *Normalization
}

// RotaryAttention is causal [Attention] of the rotated queries, the rotated keys and the values,
// which lie side by side in qkv (..., T, (Heads + 2 * KeyValueHeads) * D). The result is
// (..., T, Heads * D). It is quicker than slices of qkv, since its gradient is made in one piece.
func RotaryAttention(qkv *gorgonia.Node, options RotaryAttentionOptions) (*gorgonia.Node, error) {
	rotation, err := newRotation(options.Frequencies)
	op := lower.RotaryAttention{Rotate: rotation, Heads: options.Heads, KeyValueHeads: cmp.Or(options.KeyValueHeads, options.Heads)}
	if op.Heads < 1 || op.KeyValueHeads < 1 || op.Heads%op.KeyValueHeads != 0 {
		err = fmt.Errorf("%d heads cannot share %d key-value heads evenly", op.Heads, op.KeyValueHeads)
	}
	inputs := inputList{qkv}
	for i, norm := range []*Normalization{options.QueryNorm, options.KeyNorm} {
		if norm != nil && err == nil {
			op.Norms[i], err = newNorm(*norm, &inputs)
		}
	}
	return apply(&graph.Application{Name: cmp.Or(options.Name, "attention"), Op: op}, cmp.Or(checkActivations(qkv), err), inputs...)
}
