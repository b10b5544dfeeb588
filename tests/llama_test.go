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
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
)

// llama has a tied head, and a block for each of headNorms.
type llama struct {
	e         *env
	embedding *nn.Embedding
	branches  sequence
}

func (e *env) llama(r quant.Recipe, headNorms ...bool) llama {
	m := llama{e: e, embedding: must(nn.NewEmbedding(vocabulary, width, e.options("tokens", r)))}
	for i, norms := range headNorms {
		heads := nn.RotaryAttentionOptions{Heads: 2, KeyValueHeads: 1, Frequencies: frequenciesFor(width), HeadNorms: norms}
		m.branches = append(m.branches, must(nn.NewRotaryAttention(width, heads, e.options(fmt.Sprint("attention", i), r))),
			must(nn.NewGatedMLP(width, width, e.options(fmt.Sprint("mlp", i), r))))
	}
	return m
}

func (m llama) params() []*autograd.Param {
	return append(m.embedding.Params(), m.branches.Params()...)
}

// batch returns ids, and targets that follow from them but for each third, which is ignored.
func (llama) batch(count, length int) (ids, targets *tensor.Dense) {
	in, out := make([]int32, count*length), make([]int32, count*length)
	for i := range in {
		if in[i], out[i] = int32(i*7%vocabulary), int32(i*3%vocabulary); i%3 == 1 {
			out[i] = -1
		}
	}
	return dense(in, count, length), dense(out, count, length)
}

func (m llama) forward(count, length int) *session {
	s := &session{graph: m.e.graph()}
	ids, targets := m.batch(count, length)
	s.ids, s.targets = s.input("ids", ids), s.input("targets", targets)
	x := must(m.embedding.Forward(s.ids))
	s.stream = gorgonia.Nodes{x}
	for _, branch := range m.branches {
		x = add(x, must(branch.Forward(x)))
		s.stream = append(s.stream, x)
	}
	s.loss = must(autograd.LinearCrossEntropy(x, m.embedding.Table.Node(s.ExprGraph), s.targets, autograd.LinearCrossEntropyOptions{Ignore: []int{-1}}))
	return s
}

// backward differentiates the loss times an input.
func (m llama) backward(count int, share float32) *session {
	s := m.forward(count, tokens)
	must(gorgonia.Grad(must(gorgonia.Mul(s.loss, s.scalar("share", share))), s.nodes(m.params()...)...))
	return s
}

func (m llama) trainer(count int, recompute bool) *session {
	s, options := m.backward(count, 0.5), autograd.VMOptions{Solver: m.e.adamW(optim.AdamWOptions{Rate: 0.02})}
	if recompute {
		options.RecomputeBetween = s.stream
	}
	s.useVM(options)
	return s
}

func TestALlamaLearnsAlikeInAShortBatchThatIsRecomputed(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			m, other := e.llama(r, false, true), e.llama(r, false, true)
			s, large := m.trainer(2, false), other.trainer(3, true)
			var losses []float32
			for range 4 {
				s.run()
				ids, targets := m.batch(2, tokens)
				require.NoError(e, large.machine.(*autograd.VM).RunBatch(autograd.Batch{large.ids: ids, large.targets: targets}))
				e.same("the loss", valueOf(s.loss), valueOf(large.loss))
				losses = append(losses, valueOf(s.loss)...)
			}
			e.same("the weights", weightsOf(m.params()), weightsOf(other.params()))
			assert.Less(e, losses[3], losses[0]/2)
		})
	})
}

func TestALlamaLearnsOnTheTape(t *testing.T) {
	onDevices(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			m, solver := e.llama(r, false, true), e.adamW(optim.AdamWOptions{Rate: 0.02})
			s := m.backward(2, 0.5)
			s.useTape()
			var losses []float32
			for range 4 {
				s.run()
				losses = append(losses, valueOf(s.loss)...)
				require.NoError(e, solver.Step(gorgonia.NodesToValueGrads(s.nodes(m.params()...))))
			}
			assert.Less(e, losses[3], losses[0]/2)
		})
	})
}

func TestAFrozenLlamaTakesAnyLength(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			m := e.llama(r, false, true)
			last := func(s *session) gorgonia.Nodes { return s.stream[len(s.stream)-1:] }
			built := m.forward(2, tokens)
			f := must(autograd.FreezeModel(gorgonia.Nodes{built.ids}, last(built)))
			defer func() { assert.NoError(e, f.Close()) }()
			for _, size := range [][2]int{{1, 1}, {3, tokens}, {2, 7}} {
				s := m.forward(size[0], size[1])
				s.useVM(autograd.VMOptions{Keep: last(s)}).run()
				ids, _ := m.batch(size[0], size[1])
				e.same(fmt.Sprint(size), valueOf(last(s)[0]), floats(must(f.Run(e.Context(), ids))[0]))
				s.close()
			}
		}, "fp32", "bf16", "fp8-delayed", "nvfp4")
	})
}

func TestALlamaWastesNoPass(t *testing.T) {
	on(t, func(e *env) {
		s := e.llama(parse("fp8-delayed"), false, false).trainer(2, false)
		s.run()
		step := e.watch(s.run)
		e.checkEveryCastIsRead("a step", step)
		assert.Empty(e, only[*backend.Scatter](step))
		casts := slices.DeleteFunc(only[*backend.Cast](step), func(k *backend.Cast) bool { return k.Source.Len() <= 2*tokens })
		stored := slices.DeleteFunc(slices.Clone(casts), func(k *backend.Cast) bool { return !k.Dense.Present() })
		assert.Len(e, casts, 2*(8+1), "a block casts each product's input and gradient, and rotates")
		require.Len(e, stored, 2, "only the rotations are stored: the head's gradients are not scaled afterwards")
		assert.Equal(e, stored[0].Source.Inputs[2].Tensor, stored[1].Source.Inputs[2].Tensor, "the blocks share their cosines")
	}, onHopper)
}

func TestLinearCrossEntropyIsCrossEntropyOfAProduct(t *testing.T) {
	onDevices(t, func(e *env) {
		e.eachMachine(func(e *env, start func(*graph) *graph) {
			for _, c := range []struct {
				targets []int
				share   float32
			}{{[]int{4, -1, 0, 2}, 0.25}, {[]int{4, 1, 0, 3}, 0}, {[]int{-1, 2, 2, -1}, 1}} {
				var results [2][]float32
				for i := range results {
					g, ignore := e.graph(), []int{-1, 2}
					x, targets := g.input("x", dense(normal(1, 12), 4, 3)), g.input("targets", dense(c.targets, 4))
					weight := e.param("weight", normal(2, 15), 5, 3).Node(g.ExprGraph)
					var loss *gorgonia.Node
					if i == 0 {
						loss = must(autograd.CrossEntropy(must(autograd.Linear(x, weight, autograd.LinearOptions{})), targets, autograd.CrossEntropyOptions{Ignore: ignore}))
					} else {
						loss = must(autograd.LinearCrossEntropy(x, weight, targets, autograd.LinearCrossEntropyOptions{Ignore: ignore}))
					}
					var kept gorgonia.Value
					gorgonia.Read(loss, &kept)
					must(gorgonia.Grad(must(gorgonia.Mul(g.scalar("share", c.share), loss)), x, weight))
					start(g).run()
					results[i] = slices.Concat(floats(kept), gradOf(x), gradOf(weight))
					require.NoError(e, gorgonia.Let(targets, dense([]int{0, -2, 0, 0}, 4)))
					e.refused(g.try(), "token -2, at position 1")
				}
				e.near(fmt.Sprint(c), results[0], results[1], 2e-6)
			}
		})
	})
}
