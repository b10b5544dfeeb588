package model

import (
	"cmp"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/decode"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/internal/hidden"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/quant"
)

// freezer turns a model's layers into a decode.Network's. It leaves any error in the network's scope.
type freezer struct {
	*decode.Network
	// format is the activations'.
	format quant.Format
	// values reads a parameter, and matrix puts one on the device for a layer's product.
	values func(p *autograd.Param) ([]float32, error)
	matrix func(p *autograd.Param, layer string, recipe quant.Recipe) backend.Packed
}

// newFreezer returns one that takes the weights from the parameters, as they are now.
func (m *Model) newFreezer() *freezer {
	n := &decode.Network{Scope: program.NewScope(backend.HeapOf(stateOf(m.tokens.Table).Device))}
	return &freezer{
		Network: n, format: m.tokens.Format, values: (*autograd.Param).Read,
		matrix: func(p *autograd.Param, layer string, recipe quant.Recipe) backend.Packed {
			return n.Cast(stateOf(p), layer, recipe)
		},
	}
}

func stateOf(p *autograd.Param) *weights.Param {
	state, _ := hidden.Of[*weights.Param](p)
	return state
}

func (f *freezer) freeze(m *Model) {
	c := m.config
	f.Vocabulary, f.KeyWidth = c.Vocabulary, cmp.Or(c.KeyValueHeads*c.HeadWidth, c.Width)
	unquantized, err := m.unquantized()
	f.Scope.Fail(err)
	table := f.matrix(m.tokens.Table, m.tokens.Name, unquantized)
	f.Embed.Name, f.Embed.Op = m.tokens.Name, lower.Embed{Format: f.format}
	f.Embed.Add(lower.Stored(table))
	if positions := m.tokens.Positions; positions != nil {
		f.Embed.Add(f.plain(positions.Table, f.format, c.Context))
	}
	for _, b := range m.blocks {
		f.Blocks = append(f.Blocks, f.block(b))
	}
	head := &nn.Linear{Name: headLayer, Weight: m.head.Table, Recipe: *cmp.Or(m.headRecipe, &unquantized)}
	if m.head != m.tokens || head.Recipe.Forward.B != unquantized.Forward.B {
		table = f.matrix(head.Weight, head.Name, head.Recipe)
	}
	f.Head = f.product(m.norm, head, table)
}

func (f *freezer) block(b block) (frozen decode.Block) {
	switch a := b.attention.(type) {
	case *nn.CausalSelfAttention:
		frozen.QKV, frozen.Out = f.linear(a.QKV.Norm, a.QKV.Linear), f.linear(nil, a.Out)
		frozen.Attention.Name, frozen.Attention.Op = a.Name, lower.RotaryAttention{Heads: a.Heads}
	case *nn.RotaryAttention:
		frozen.QKV, frozen.Out = f.linear(a.QKV.Norm, a.QKV.Linear), f.linear(nil, a.Out)
		op := lower.RotaryAttention{Rotate: lower.Rotate{Frequencies: a.Frequencies}, Heads: a.Heads, KeyValueHeads: a.KeyValueHeads}
		op.Norms = [2]*lower.Norm{f.norm(&frozen.Attention, a.QueryNorm), f.norm(&frozen.Attention, a.KeyNorm)}
		frozen.Attention.Name, frozen.Attention.Op = a.Name, op
	}
	switch mlp := b.mlp.(type) {
	case *nn.LayerNormMLP:
		frozen.Up, frozen.Down = f.linear(mlp.Up.Norm, mlp.Up.Linear), f.linear(nil, mlp.Down)
		frozen.Activation.Name, frozen.Activation.Op = "gelu", lower.Map{Formula: expr.GELU(expr.In(0))}
	case *nn.GatedMLP:
		frozen.Up, frozen.Down = f.linear(mlp.GateUp.Norm, mlp.GateUp.Linear), f.linear(nil, mlp.Down)
		frozen.Activation.Name, frozen.Activation.Op = "swiglu", lower.Gate{Formula: expr.SwiGLU(expr.In(0), expr.In(1))}
	}
	return frozen
}

// linear takes an optional norm to come first.
func (f *freezer) linear(norm *nn.Norm, l *nn.Linear) decode.Layer {
	return f.product(norm, l, f.matrix(l.Weight, l.Name, l.Recipe))
}

func (f *freezer) product(norm *nn.Norm, l *nn.Linear, weight backend.Packed) (frozen decode.Layer) {
	frozen.Add(lower.Stored(weight))
	f.NoSteps = f.NoSteps || l.Recipe.Forward.A.Spec.Scale == quant.ScaleQuantile
	op := lower.Linear{Recipe: l.Recipe, Norm: f.norm(&frozen, norm)}
	if l.Bias != nil {
		op.Bias = frozen.Add(f.plain(l.Bias, f.format, 1))
	}
	frozen.Name, frozen.Op, frozen.Histories = l.Name, op, new(weights.Histories)
	f.Scope.Fail(frozen.Histories.CopyFrom(&stateOf(l.Weight).Histories))
	return frozen
}

// norm adds an optional norm's weights to a layer's.
func (f *freezer) norm(to *decode.Layer, n *nn.Norm) *lower.Norm {
	if n == nil {
		return nil
	}
	frozen := &lower.Norm{Settings: backend.Norm{Epsilon: n.Options.Epsilon, RMS: n.Options.RMS}, Gamma: to.Add(f.plain(n.Gamma, quant.FP32, 1))}
	if n.Beta != nil {
		frozen.Beta = to.Add(f.plain(n.Beta, quant.FP32, 1))
	}
	return frozen
}

// plain returns a parameter that no product takes.
func (f *freezer) plain(p *autograd.Param, format quant.Format, rows int) *lower.Operand {
	values, err := f.values(p)
	if err != nil {
		f.Scope.Fail(err)
		return nil
	}
	cols := len(values) / rows
	return lower.Leaf(f.Plain(values, format, cols), tensor.Shape{rows, cols})
}
