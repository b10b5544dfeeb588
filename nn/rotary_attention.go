package nn

import (
	"cmp"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
)

// RotaryAttentionOptions give a [RotaryAttention] layer its heads.
type RotaryAttentionOptions struct {
	Heads int
	// KeyValueHeads divides Heads, and is Heads by default.
	KeyValueHeads int
	// Frequencies are those of [autograd.Rotate]. A head is twice as wide as they are many.
	Frequencies []float32
	// HeadNorms adds a norm over each head of the queries, and another for the keys.
	HeadNorms bool
}

// RotaryAttention is the attention branch of a Llama or a Qwen, with its norm:
// Out(attention(rotate(q), rotate(k), v)), where a token sees itself and those before it.
type RotaryAttention struct {
	Name                 string
	Heads, KeyValueHeads int
	Frequencies          []float32        // D/2 of them, for heads of width D
	QKV                  *LayerNormLinear // to all the queries, then the keys, then the values
	QueryNorm, KeyNorm   *Norm            // optional: over each head, before the rotation
	Out                  *Linear
}

// NewRotaryAttention returns a layer whose parts are named "NAME.qkv", "NAME.query_norm",
// "NAME.key_norm" and "NAME.out". Its norms are RMSNorm.
func NewRotaryAttention(width int, heads RotaryAttentionOptions, options Options) (*RotaryAttention, error) {
	a := &RotaryAttention{
		Name: cmp.Or(options.Name, "attention"), Frequencies: slices.Clone(heads.Frequencies),
		Heads: heads.Heads, KeyValueHeads: cmp.Or(heads.KeyValueHeads, heads.Heads),
	}
	headWidth := 2 * len(a.Frequencies)
	if a.Heads < 1 || a.KeyValueHeads < 1 || a.Heads%a.KeyValueHeads != 0 {
		return nil, fmt.Errorf("nn: %s: %d heads cannot share %d key-value heads evenly", a.Name, a.Heads, a.KeyValueHeads)
	} else if headWidth == 0 {
		return nil, fmt.Errorf("nn: %s has no frequencies: give one for each pair of a head's elements", a.Name)
	}
	options.Norm.RMS = true
	var errs [4]error
	a.QKV, errs[0] = NewLayerNormLinear(width, (a.Heads+2*a.KeyValueHeads)*headWidth, options.child(a.Name, "qkv"))
	if heads.HeadNorms {
		a.QueryNorm, errs[1] = NewNorm(headWidth, options.child(a.Name, "query_norm"))
		a.KeyNorm, errs[2] = NewNorm(headWidth, options.child(a.Name, "key_norm"))
	}
	a.Out, errs[3] = NewLinear(a.Heads*headWidth, width, options.child(a.Name, "out"))
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	return a, nil
}

// Forward applies the layer to x, of shape (..., tokens, width).
func (a *RotaryAttention) Forward(x *gorgonia.Node) (*gorgonia.Node, error) {
	qkv, err := a.QKV.Forward(x)
	if err != nil {
		return nil, err
	}
	options := autograd.RotaryAttentionOptions{Name: a.Name, Heads: a.Heads, KeyValueHeads: a.KeyValueHeads, Frequencies: a.Frequencies}
	if a.QueryNorm != nil {
		options.QueryNorm = new(a.QueryNorm.in(x.Graph()))
	}
	if a.KeyNorm != nil {
		options.KeyNorm = new(a.KeyNorm.in(x.Graph()))
	}
	mixed, err := autograd.RotaryAttention(qkv, options)
	if err != nil {
		return nil, err
	}
	return a.Out.Forward(mixed)
}

// Params returns the layer's parameters.
func (a *RotaryAttention) Params() []*autograd.Param {
	params := a.QKV.Params()
	for _, norm := range []*Norm{a.QueryNorm, a.KeyNorm} {
		if norm != nil {
			params = append(params, norm.Params()...)
		}
	}
	return append(params, a.Out.Params()...)
}
