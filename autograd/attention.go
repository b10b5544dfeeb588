package autograd

import (
	"cmp"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/internal/graph"
	"github.com/octocoral-ml/octocoral/internal/lower"
)

// CausalAttention returns softmax(Q Kᵀ / sqrt(D)) V for each head, where a token
// sees itself and those before it. qkv has shape (..., T, 3C), with C = heads * D:
// all the queries, then the keys, then the values. The result is (..., T, C).
// name is the layer's, for errors.
func CausalAttention(name string, qkv *gorgonia.Node, heads int) (*gorgonia.Node, error) {
	return apply(&graph.Application{Name: cmp.Or(name, "attention"), Op: lower.PackedAttention{Heads: heads}}, checkActivations(qkv), qkv)
}

// AttentionOptions configure [Attention].
type AttentionOptions struct {
	// Name is the layer's name in errors.
	Name string
	// Heads is the number of query heads.
	Heads int
	// Causal has a token see only itself and those before it. If there are more keys than
	// queries, the queries are the last tokens.
	Causal bool
	// Lengths, if set, holds an int32 or int for each sequence: how many of its keys are real,
	// from 1 up. No query sees the padding after those.
	Lengths *gorgonia.Node
}

// Attention returns softmax(Q Kᵀ / sqrt(D)) V for each head. q and the result have shape
// (..., Tq, Heads * D). k and v are (..., Tk, KVHeads * D), where KVHeads divides Heads: each
// of their heads serves that many neighbouring query heads.
func Attention(q, k, v *gorgonia.Node, options AttentionOptions) (*gorgonia.Node, error) {
	inputs, err := inputList{q, k, v}, checkActivations(q, k, v)
	if inputs.add(options.Lengths) > 0 {
		err = cmp.Or(err, checkIDs("length tensor", options.Lengths))
	}
	op := lower.Attention{Heads: options.Heads, Causal: options.Causal}
	return apply(&graph.Application{Name: cmp.Or(options.Name, "attention"), Op: op}, err, inputs...)
}
