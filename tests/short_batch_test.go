package tests

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
)

func TestAShortBatchIsAGraphOfThatSize(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			for _, count := range []int{1, 5} {
				large, small := e.classifier(r, 8), e.classifier(r, count)
				for _, c := range []*classifier{large, small} {
					c.train(autograd.VMOptions{MicroBatches: 2, Keep: gorgonia.Nodes{c.logits}}, optim.O2)
				}
				for step := range 4 {
					assert.Equal(e, small.step(step, count), large.step(step, count), "the loss of %d rows", count)
					assert.Equal(e, tensor.Shape{count, classes}, large.logits.Value().Shape())
					e.same("the input's gradient", gradOf(small.x), gradOf(large.x))
				}
				e.same("the weights", weightsOf(small.first.Params()), weightsOf(large.first.Params()))
				large.run()
				assert.Equal(e, tensor.Shape{8, classes}, large.logits.Value().Shape())
			}
		}, "fp32", "fp8-delayed", "nvfp4")
	})
}

func TestShortBatchesOfAGPT(t *testing.T) {
	onLowerings(t, func(e *env) {
		m := e.model(parse("fp8-rowwise"))
		s := m.backward()
		vm := s.useVM(autograd.VMOptions{RecomputeBetween: s.stream}).machine.(*autograd.VM)
		ids := []int32{1, 2, 3, 4}
		require.NoError(e, gorgonia.Let(s.ids, dense(slices.Repeat(ids, sequences), sequences, tokens)))
		require.NoError(e, gorgonia.Let(s.targets, s.ids.Value()))
		s.run()
		loss, grad, memory := valueOf(s.loss), gradOf(m.norm.Gamma), e.device.Memory()
		require.NoError(e, vm.RunBatch(autograd.Batch{s.ids: dense(ids, 1, tokens), s.targets: dense(ids, 1, tokens)}))
		e.near("the mean loss of one of two equal rows", loss, valueOf(s.loss), 1e-6)
		e.near("its gradient", grad, gradOf(m.norm.Gamma), 1e-6)
		assert.Equal(e, memory.Activations+2*4*tokens, e.device.Memory().Activations, "it takes memory for its inputs alone")
	})
}

func TestRowsThatCannotBeFollowed(t *testing.T) {
	onDevices(t, func(e *env) {
		for message, build := range map[string]func(g *graph, x *gorgonia.Node) (*gorgonia.Node, error){
			"gorgonia.Reshape: no axis of (2, 12)": func(_ *graph, x *gorgonia.Node) (*gorgonia.Node, error) { return gorgonia.Reshape(x, []int{2, 12}) },
			"gorgonia.Slice: it cuts":              func(_ *graph, x *gorgonia.Node) (*gorgonia.Node, error) { return gorgonia.Slice(x, gorgonia.S(0, 2)) },
			"gorgonia.Concat: it cuts":             func(_ *graph, x *gorgonia.Node) (*gorgonia.Node, error) { return gorgonia.Concat(0, x, x) },
			"slice: it cuts":                       func(_ *graph, x *gorgonia.Node) (*gorgonia.Node, error) { return autograd.Slice(x, 0, 0, 2) },
			"gorgonia.Add: its operands would be (3, 6) and (4, 6)": func(g *graph, x *gorgonia.Node) (*gorgonia.Node, error) {
				return gorgonia.Add(x, g.input("other", dense(normal(2, 24), 4, 6)))
			},
			"gorgonia.Mul: its factors": func(g *graph, x *gorgonia.Node) (*gorgonia.Node, error) {
				return gorgonia.Mul(g.input("mixer", dense(normal(2, 8), 2, 4)), x)
			},
		} {
			g := e.graph()
			x := g.input("x", dense(normal(1, 24), 4, 6))
			y := must(build(g, x))
			vm := g.useVM(autograd.VMOptions{Device: e.device}).machine.(*autograd.VM)
			g.run()
			want, memory := valueOf(y), e.device.Memory().Total
			e.refused(vm.RunBatch(autograd.Batch{x: dense(normal(1, 18), 3, 6)}), "cannot be followed through "+message)
			e.refused(vm.RunBatch(autograd.Batch{x: dense(normal(1, 30), 5, 6)}), "must be (4, 6), or that with fewer rows")
			e.refused(vm.RunBatch(autograd.Batch{y: dense(normal(1, 18), 3, 6)}), "is not an input")
			e.same("the result", want, valueOf(y))
			assert.Equal(e, memory, e.device.Memory().Total)
		}
	})
}

// The rows' axis moves, merges with another, and comes apart again.
func TestRowsAreFollowedThroughViews(t *testing.T) {
	onDevices(t, func(e *env) {
		build := func(count int) (g *graph, x, y *gorgonia.Node) {
			g = e.graph()
			x = g.input("x", dense(normal(1, count*24), count, 4, 6))
			heads := must(gorgonia.Transpose(must(gorgonia.Reshape(x, []int{count, 4, 2, 3})), 0, 2, 1, 3))
			heads = must(gorgonia.Reshape(heads, []int{2 * count, 4, 3}))
			mixed := must(gorgonia.BatchedMatMul(must(gorgonia.SoftMax(must(gorgonia.BatchedMatMul(heads, heads, false, true)))), heads))
			flat := must(gorgonia.Slice(must(gorgonia.Reshape(mixed, []int{count, 24})), nil, gorgonia.S(2, 9)))
			y = must(gorgonia.Mul(flat, must(gorgonia.Transpose(flat)))) // rows by rows
			must(gorgonia.Grad(must(gorgonia.Mean(must(gorgonia.Max(y, 1)))), x))
			return g.useVM(autograd.VMOptions{Device: e.device, Keep: gorgonia.Nodes{y}}), x, y
		}
		small, smallX, smallY := build(3)
		large, x, y := build(4)
		small.run()
		require.NoError(e, large.machine.(*autograd.VM).RunBatch(autograd.Batch{x: smallX.Value().(*tensor.Dense)}))
		e.same("y", valueOf(smallY), valueOf(y))
		e.same("dx", gradOf(smallX), gradOf(x))
	})
}
