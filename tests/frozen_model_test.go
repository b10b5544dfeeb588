package tests

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/quant"
)

// encoder is an embedding, attention over padded rows, a gated branch, and a mean of the real tokens.
type encoder struct {
	e         *env
	embedding *nn.Embedding
	attention *nn.Attention
	gate, out *nn.Linear
}

func (e *env) encoder(r quant.Recipe) encoder {
	return encoder{
		e, must(nn.NewEmbedding(vocabulary, side, e.options("tokens", r))),
		must(nn.NewAttention(side, nn.AttentionOptions{Heads: 4, KeyValueHeads: 2}, e.options("attention", r))), e.linear("gate", r), e.linear("out", r),
	}
}

// batch returns ids, lengths, and a weight for each token.
func (encoder) batch(count, length int) []*tensor.Dense {
	ids, lengths, weights := make([]int32, count*length), make([]int, count), make([]float32, count*length)
	for i := range ids {
		if ids[i], lengths[i/length] = int32(i*7%vocabulary), 1+i/length%length; i%length < lengths[i/length] {
			weights[i] = 1
		}
	}
	return []*tensor.Dense{dense(ids, count, length), dense(lengths, count), dense(weights, count, length)}
}

func (m encoder) build(batch []*tensor.Dense) (g *graph, inputs, outputs gorgonia.Nodes) {
	g = m.e.graph()
	ids, lengths, weights := g.input("ids", batch[0]), g.input("lengths", batch[1]), g.input("weights", batch[2])
	x := must(gorgonia.BroadcastHadamardProd(must(m.embedding.Forward(ids)), weights, nil, []byte{2}))
	x = add(x, must((&autograd.Dropout{Rate: 0.5}).Forward(must(m.attention.Attend(x, x, lengths)))))
	x = add(x, must(m.out.Forward(must(gorgonia.HadamardProd(must(autograd.SiLU(must(m.gate.Forward(x)))), x)))))
	sums := must(gorgonia.Sum(must(gorgonia.BroadcastHadamardProd(x, weights, nil, []byte{2})), 1))
	pooled := must(gorgonia.BroadcastHadamardDiv(sums, must(gorgonia.Sum(weights, 1)), nil, []byte{1}))
	scores := must(gorgonia.SoftMax(must(gorgonia.Mul(pooled, g.input("head", dense(normal(3, side*3), side, 3))))))
	return g, gorgonia.Nodes{ids, lengths, weights}, gorgonia.Nodes{pooled, scores}
}

func (m encoder) freeze(count int) *autograd.Frozen {
	g, inputs, outputs := m.build(m.batch(count, 4))
	must(gorgonia.Grad(must(gorgonia.Sum(outputs[0])), g.nodes(m.gate.Weight)...)) // a graph that trains serves too
	f := must(autograd.FreezeModel(inputs, outputs))
	m.e.Cleanup(func() { assert.NoError(m.e, f.Close()) })
	return f
}

func TestAFrozenModelHasTheBitsOfItsGraph(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			m := e.encoder(r)
			for _, f := range []*autograd.Frozen{m.freeze(1), m.freeze(2)} {
				for _, size := range [][2]int{{1, 4}, {5, 4}, {3, 7}} {
					batch := m.batch(size[0], size[1])
					g, _, outputs := m.build(batch)
					g.useVM(autograd.VMOptions{Keep: outputs}).run()
					for i, got := range must(f.Run(e.Context(), batch...)) {
						assert.Equal(e, outputs[i].Shape(), got.Shape())
						e.same(fmt.Sprint("output ", i, " at ", size), valueOf(outputs[i]), floats(got))
					}
					g.close()
				}
			}
		}, "fp32", "bf16", "fp8-delayed", "fp8-rowwise", "nvfp4")
	})
}

func TestANaNSpoilsItsOwnRow(t *testing.T) {
	onLowerings(t, func(e *env) {
		for name, byRow := range map[string]bool{"bf16": true, "fp8-rowwise": true, "fp8-blockwise": true, "mxfp8": true, "fp4": true, "fp8": false, "nvfp4": false} {
			e.run(name, func(e *env) {
				m := e.encoder(parse(name))
				model, layer := m.freeze(2), e.freeze(m.gate)
				for _, bad := range []float32{nan, inf} {
					check := func(clean, spoilt *tensor.Dense) {
						for i, got := range floats(spoilt) {
							if !byRow || i/side == 1 {
								require.False(e, numeric.Finite(got), "element %d", i)
							} else {
								require.Equal(e, clean.Float32s()[i], got, "element %d", i)
							}
						}
					}
					inputs := m.batch(3, 4)
					clean := must(model.Run(e.Context(), inputs...))[0]
					inputs[2].Float32s()[4] = bad
					check(clean, must(model.Run(e.Context(), inputs...))[0])
					check(must(layer.Apply(e.Context(), batch(3))), must(layer.Apply(e.Context(), dense(with(floats(batch(3)), side+2, bad), 3, side))))
				}
			})
		}
	})
}

func TestAFrozenModelRefusesWhatDoesNotFit(t *testing.T) {
	onDevices(t, func(e *env) {
		m := e.encoder(parse("bf16"))
		f, batch := m.freeze(2), m.batch(3, 4)
		e.refused(failure(f.Run(e.Context(), batch[0])), "takes 3 inputs, not 1")
		e.refused(failure(f.Apply(e.Context(), batch[0])), "call Run")
		e.refused(failure(f.Run(e.Context(), batch[0], batch[0], batch[2])), "input lengths has shape (3, 4), but must be like (2)")
		e.refused(failure(f.Run(e.Context(), batch[0], m.batch(2, 4)[1], batch[2])), "cannot take inputs of these shapes: attention: lengths (2)")
		e.refused(failure(f.Run(e.Context(), dense(slices.Repeat([]int{99}, 12), 3, 4), batch[1], batch[2])), "input ids: token 99")

		g := e.graph()
		x := g.input("x", dense(normal(1, 6), 1, 2, 3))
		f = must(autograd.Freeze(x, must(gorgonia.Sum(must(gorgonia.Reshape(must(gorgonia.Reshape(x, []int{2, 3})), []int{1, 2, 3})), 1))))
		defer f.Close()
		e.refused(failure(f.Apply(e.Context(), dense(normal(1, 12), 2, 2, 3))), "build the graph for two rows or more")
	})
}
