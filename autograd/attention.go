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
