package tests

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/quant"
)

// Attention is held to the same thing spelled out in float64.
func TestAttention(t *testing.T) {
	const sequences, queries, keys, heads, shared, width = 2, 3, 5, 4, 2, 8
	onDevices(t, func(e *env) {
		e.eachMachine(func(e *env, start func(*graph) *graph) {
			for _, causal := range []bool{false, true} {
				g, lengths := e.graph(), []int32{5, 4}
				input := func(seed uint64, shape ...int) (plain, *gorgonia.Node) {
					values := normal(seed, tensor.Shape(shape).TotalSize())
					return plainOf(values, shape...), must(autograd.ToDevice(g.input(fmt.Sprint("x", seed), dense(values, shape...)), e.device, quant.FP32))
				}
				q, qNode := input(1, sequences, queries, heads*width)
				k, kNode := input(2, sequences, keys, shared*width)
				v, vNode := input(3, sequences, keys, shared*width)
				options := autograd.AttentionOptions{Heads: heads, Causal: causal, Lengths: g.input("lengths", dense(lengths, sequences))}
				y := must(autograd.Attention(qNode, kNode, vNode, options))
				start(g).run()
				e.near("y", tabulate(q.shape, func(at []int) float64 {
					head, seen := at[2]/width, int(lengths[at[0]])
					first := head / (heads / shared) * width
					if causal {
						seen -= queries - 1 - at[1]
					}
					scores := tabulate([]int{seen, width}, func(i []int) float64 {
						return q.at(at[0], at[1], head*width+i[1]) * k.at(at[0], i[0], first+i[1]) / math.Sqrt(width)
					})
					weights := scores.fold([]int{1}, total).softMax(0)
					return total(tabulate([]int{seen}, func(i []int) float64 { return weights.values[i[0]] * v.at(at[0], i[0], first+at[2]%width) }).values)
				}).floats(), valueOf(y), 1e-5)

				require.NoError(e, gorgonia.Let(options.Lengths, dense([]int32{5, 6}, sequences)))
				e.refused(g.try(), "length 6, at position 1, is not between 1 and the 5 tokens")
			}
		})
	})
}
