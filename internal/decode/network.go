package decode

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/internal/program"
)

// Network is a transformer whose weights are on a device.
type Network struct {
	// Scope owns the weights.
	Scope *program.Scope
	// Embed's op is a lower.Embed, whose format is that of all activations and of the cache.
	Embed  Layer
	Blocks []Block
	Head   Layer
	// KeyWidth is that of a token's keys in one block: key-value heads * D.
	KeyWidth, Vocabulary int
	// Known is how many tokens stand for text: a vocabulary may be padded beyond its tokenizer.
	Known int
	// NoSteps says that some input's scale is a quantile of each column. Of one row, that would
	// clip the larger half. So each token must be a reading of the whole text.
	NoSteps bool
}

// Layer is an op, with all of its inputs but the first.
type Layer struct {
	lower.Layer
	Weights []*lower.Operand
}

// Add appends a weight, and returns its index among the op's inputs.
func (l *Layer) Add(weight *lower.Operand) int {
	l.Weights = append(l.Weights, weight)
	return len(l.Weights)
}

// Block adds two branches to the residual stream, in turn. Attention's op is a lower.RotaryAttention,
// with no frequencies if it rotates nothing.
type Block struct {
	QKV, Attention, Out  Layer
	Up, Activation, Down Layer
}

// recording keeps its first error in its scope, and records nothing after it.
type recording struct{ *lower.Recorder }

// through applies layers in turn.
func (r recording) through(x *lower.Operand, layers ...Layer) *lower.Operand {
	for _, l := range layers {
		inputs := []*lower.Operand{x}
		for _, weight := range l.Weights {
			inputs = append(inputs, new(*weight)) // lowering may change an operand
		}
		x = r.apply(l.Layer, inputs...)
	}
	return x
}

func (r recording) apply(l lower.Layer, inputs ...*lower.Operand) *lower.Operand {
	if r.Scope.Err() != nil {
		return nil
	}
	r.Site, l.Wanted = l.Name, make([]bool, len(inputs))
	result, _, err := r.Forward(l, inputs...)
	if err != nil {
		r.Scope.Fail(fmt.Errorf("%s: %w", l.Name, err))
	}
	return result
}

// record lowers the network for ids (B, T), which end sequences in the caches that cacheOf gives
// for each block. It returns where a run leaves the logits of each sequence's last token, (B, V).
func (n *Network) record(r recording, ids *lower.Operand, cacheOf func(block int) backend.CachedAttention) backend.Tensor {
	sum := lower.Layer{Name: "residual", Op: lower.Map{Formula: expr.Of(expr.Add, expr.In(0), expr.In(1))}}
	embed := n.Embed
	embed.Op = lower.Embed{Format: n.embedding().Format, Lengths: cacheOf(0).Lengths}
	x := r.through(ids, embed)
	for i, b := range n.Blocks {
		b.Attention.Op = lower.CachedAttention{RotaryAttention: b.attention(), Cache: cacheOf(i)}
		x = r.apply(sum, x, r.through(x, b.QKV, b.Attention, b.Out))
		x = r.apply(sum, x, r.through(x, b.Up, b.Activation, b.Down))
	}
	if tokens := ids.Shape[1]; tokens > 1 {
		x = r.apply(lower.Layer{Name: "last token", Op: lower.Part{Range: lower.Range{Axis: 1, Start: tokens - 1, Count: 1, Step: 1}}}, x)
	}
	if x = r.through(x, n.Head); x == nil {
		return backend.Tensor{}
	}
	logits := r.Expose(x)
	r.FuseAdds(nil)
	return logits
}

func (n *Network) embedding() lower.Embed { return n.Embed.Op.(lower.Embed) }

func (b Block) attention() lower.RotaryAttention { return b.Attention.Op.(lower.RotaryAttention) }
