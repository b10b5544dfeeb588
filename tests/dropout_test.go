package tests

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
)

func TestDropout(t *testing.T) {
	const count = 40 * 251
	onDevices(t, func(e *env) {
		e.eachMachine(func(e *env, start func(*graph) *graph) {
			dropout := &autograd.Dropout{Rate: 0.25}
			build := func(trains bool) (g *graph, x, first, second *gorgonia.Node) {
				g = e.graph()
				x = g.input("x", dense(filled(3, count), 40, 251))
				resident := must(autograd.ToDevice(x, e.device, quant.FP32))
				if first, second = must(dropout.Forward(resident)), must(dropout.Forward(resident)); trains {
					g.seed(first, filled(3, count), x)
				}
				start(g).run()
				return g, x, first, second
			}
			g, x, first, second := build(true)
			masks := [][]float32{valueOf(first), valueOf(second)}
			e.same("the gradient, which has the same mask", masks[0], gradOf(x))
			g.run()
			_, _, inANewGraph, _ := build(true)
			masks = append(masks, valueOf(first), valueOf(inANewGraph))
			for i, mask := range masks {
				assert.Equal(e, []float32{0, 4}, slices.Compact(slices.Sorted(slices.Values(mask))))
				assert.InDelta(e, 3, total(plainOf(mask).values)/count, 0.07, "the mean, within four deviations")
				for _, other := range masks[:i] {
					assert.InDelta(e, 9, total(plainOf(mask, count).with(plainOf(other, count), multiplied).values)/count, 0.32, "masks are independent")
				}
			}
			_, _, evaluated, _ := build(false)
			e.same("in a graph that does not train", filled(3, count), valueOf(evaluated))
		})
	})
}

func TestDropoutRepeatsUnderResumingAndRecomputation(t *testing.T) {
	onLowerings(t, func(e *env) {
		// train takes steps from a snapshot, if there is one, and returns the losses and its last snapshot.
		train := func(from string, steps int, recompute bool) (losses []float32, snapshot string) {
			g, up, down, dropout := e.graph(), e.linear("up", parse("fp8")), e.linear("down", parse("fp8")), &autograd.Dropout{Rate: 0.5, Seed: 7}
			params, solver := sequence{up, down}.Params(), e.adamW(optim.AdamWOptions{Rate: 0.01})
			if from != "" {
				require.NoError(e, restore(from, solver, params))
				must(dropout.Forward(e.graph().input("x", batch(1)))) // as a graph for evaluation would
			}
			stream := gorgonia.Nodes{must(autograd.ToDevice(g.input("x", batch(rows)), e.device, quant.BF16))}
			for i := range 2 {
				hidden := must(dropout.Forward(must(gorgonia.Tanh(must(up.Forward(stream[i]))))))
				halves := must(autograd.Concat(1, must(autograd.Slice(hidden, 1, side/2, side)), must(autograd.Slice(hidden, 1, 0, side/2))))
				stream = append(stream, add(stream[i], must(dropout.Forward(must(down.Forward(must(gorgonia.HadamardProd(halves, hidden))))))))
			}
			loss := must(gorgonia.Mean(must(gorgonia.Square(stream[2]))))
			must(gorgonia.Grad(loss, g.nodes(params...)...))
			g.useVM(autograd.VMOptions{Solver: solver, RecomputeBetween: map[bool]gorgonia.Nodes{true: stream}[recompute]})
			for range steps {
				products := len(only[*backend.MatMul](e.watch(g.run)))
				assert.Equal(e, recompute, products > 11, "%d products", products)
				losses = append(losses, valueOf(loss)...)
			}
			snapshot = filepath.Join(e.TempDir(), "snapshot")
			tensors, metadata, err := solver.Snapshot(params)
			require.NoError(e, err)
			require.NoError(e, checkpoint.Write(snapshot, tensors, metadata))
			return losses, snapshot
		}
		want, _ := train("", 6, false)
		first, halfway := train("", 3, true)
		second, _ := train(halfway, 3, false)
		e.same("the losses", want, slices.Concat(first, second))
	})
}
