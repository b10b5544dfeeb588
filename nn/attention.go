package nn

import (
	"cmp"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
)

// AttentionOptions give an [Attention] layer its heads.
type AttentionOptions struct {
	Heads int
	// KeyValueHeads divides Heads, and is Heads by default.
	KeyValueHeads int
	// Causal has a token see only itself and those before it.
	Causal bool
}

// Attention is multi-head attention with a product of its own for the queries, the keys and
// the values, and no norm.
type Attention struct {
	Name                   string
	Heads                  int
	Causal                 bool
	Query, Key, Value, Out *Linear
}

// NewAttention returns a layer whose parts are named "NAME.query", "NAME.key", "NAME.value" and "NAME.out".
func NewAttention(width int, heads AttentionOptions, options Options) (*Attention, error) {
	a := &Attention{Name: cmp.Or(options.Name, "attention"), Heads: heads.Heads, Causal: heads.Causal}
	shared := cmp.Or(heads.KeyValueHeads, a.Heads)
	if a.Heads < 1 || width%a.Heads != 0 {
		return nil, fmt.Errorf("nn: %s: a width of %d does not divide into %d heads", a.Name, width, a.Heads)
	} else if shared < 1 || a.Heads%shared != 0 {
		return nil, fmt.Errorf("nn: %s: %d heads cannot share %d key-value heads evenly", a.Name, a.Heads, shared)
	}
	var errs [4]error
	a.Query, errs[0] = NewLinear(width, width, options.child(a.Name, "query"))
	a.Key, errs[1] = NewLinear(width, width/a.Heads*shared, options.child(a.Name, "key"))
	a.Value, errs[2] = NewLinear(width, width/a.Heads*shared, options.child(a.Name, "value"))
	a.Out, errs[3] = NewLinear(width, width, options.child(a.Name, "out"))
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	return a, nil
}

// Forward is self-attention on x, of shape (..., tokens, width), with no padding.
func (a *Attention) Forward(x *gorgonia.Node) (*gorgonia.Node, error) { return a.Attend(x, x, nil) }

// Attend has the tokens of x read from those of context, which is x itself for self-attention.
// lengths, unless nil, has the number of real tokens in each sequence of context.
func (a *Attention) Attend(x, context, lengths *gorgonia.Node) (*gorgonia.Node, error) {
	q, qErr := a.Query.Forward(x)
	k, kErr := a.Key.Forward(context)
	v, vErr := a.Value.Forward(context)
	if err := cmp.Or(qErr, kErr, vErr); err != nil {
		return nil, err
	}
	mixed, err := autograd.Attention(q, k, v, autograd.AttentionOptions{Name: a.Name, Heads: a.Heads, Causal: a.Causal, Lengths: lengths})
	if err != nil {
		return nil, err
	}
	return a.Out.Forward(mixed)
}

// Params returns the layer's parameters.
func (a *Attention) Params() []*autograd.Param {
	return slices.Concat(a.Query.Params(), a.Key.Params(), a.Value.Params(), a.Out.Params())
}
