package tests

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/quant"
)

// eachRandomGraph runs body on a number of graphs that end in each op.
func (e *env) eachRandomGraph(each int, format quant.Format, body func(e *env, seed int)) {
	if long() {
		each *= 20
	}
	for first, op := range randomOps {
		e.run(fmt.Sprint(first, op.name), func(e *env) {
			for seed, found := first, 0; found < each; seed += len(randomOps) {
				g, reason := e.randomGraph(seed, format)
				require.Less(e, seed/len(randomOps), 40*each, "too many graphs are discarded, the last because: %s", reason)
				if g != nil {
					found++
					body(e, seed)
				}
			}
		})
	}
}

func largestOf(values []float64) float64 { return max(slices.Max(values), -slices.Min(values)) }

// The stock tape is no judge of these: it sums axis 2 of a 4-D tensor wrongly.
func TestRandomGraphsMatchFloat64(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRandomGraph(map[string]int{onCPU: 6, onHopper: 1, onGPU: 1}[e.kind], quant.FP32, func(e *env, seed int) {
			g, _ := e.randomGraph(seed, quant.FP32)
			what, scale := fmt.Sprint("seed ", seed, " ", g.ops), 1.0
			// Reading a value stores it, so most are left to fuse.
			reads := map[*term]*gorgonia.Value{g.loss: new(gorgonia.Value)}
			for _, t := range g.terms {
				if scale = max(scale, largestOf(t.values)); g.IntN(3) == 0 {
					reads[t] = new(gorgonia.Value)
				}
			}
			for t, into := range reads {
				gorgonia.Read(t.node, into)
			}
			vm, err := autograd.NewVM(g.ExprGraph, autograd.VMOptions{Device: e.device})
			require.NoError(e, err, what)
			g.use(vm).run()
			defer g.close()
			for t, into := range reads {
				require.Equal(e, t.node.Shape().TotalSize(), (*into).Shape().TotalSize(), what)
				require.InDeltaSlice(e, t.values, floats(*into), 2e-5*scale, "%s: %v", what, t.node.Op())
			}
			for _, x := range g.variables {
				grad := plainOf(gradOf(x.node)).values
				require.Len(e, grad, len(x.values), what)
				// Some elements by themselves, and then all along random directions.
				for trial := range 6 {
					direction := g.draw(x.shape).values
					if trial < 4 {
						clear(direction)
						direction[g.IntN(len(direction))] = 1
					}
					terms := plain{x.shape, grad}.with(plain{x.shape, direction}, multiplied)
					require.InDelta(e, g.slope(x, direction), total(terms.values), 2e-5*(scale+largestOf(grad)+total(terms.each(math.Abs).values)),
						"%s: the gradient of %s", what, x.node.Name())
				}
			}
		})
	})
}

func TestFusingChangesNoBit(t *testing.T) {
	onDevices(t, func(e *env) {
		e.eachRandomGraph(map[string]int{onCPU: 3, onGPU: 1}[e.kind], quant.BF16, func(e *env, seed int) {
			g, _ := e.randomGraph(seed, quant.BF16)
			// A product takes in the sum that follows it, and rounds once for both, unless it is kept.
			if strings.Contains(fmt.Sprint(g.ops), "Mul") || e.kind == onGPU && seed%3 != 0 {
				return
			}
			var results [2][]float32
			for i := range results {
				g, _ := e.randomGraph(seed, quant.BF16)
				g.useVM(autograd.VMOptions{Device: e.device, Keep: g.AllNodes()[:i*len(g.AllNodes())]}).run()
				results[i] = valueOf(g.loss.node)
				for _, x := range g.variables {
					results[i] = append(results[i], gradOf(x.node)...)
				}
				g.close()
			}
			assert.Equal(e, results[1], results[0], "seed %d %v", seed, g.ops)
		})
	})
}
