package tests

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/quant"
)

// These are a Llama's ops in float64, on (sequences, tokens, width).

func frequenciesFor(width int) (frequencies []float32) {
	for i := range width / 2 {
		frequencies = append(frequencies, float32(math.Pow(1e4, -2*float64(i)/float64(width))))
	}
	return frequencies
}

func (p plain) columns(first, count int) plain {
	return tabulate([]int{p.shape[0], p.shape[1], count}, func(at []int) float64 { return p.at(at[0], at[1], first+at[2]) })
}

func (p plain) rotated(frequencies []float32) plain {
	half := len(frequencies)
	return tabulate(p.shape, func(at []int) float64 {
		sin, cos := math.Sincos(float64(float32(float32(at[1]) * frequencies[at[2]%half])))
		if at[2]/half%2 == 0 {
			return p.at(at...)*cos - p.at(at[0], at[1], at[2]+half)*sin
		}
		return p.at(at...)*cos + p.at(at[0], at[1], at[2]-half)*sin
	})
}

func (p plain) gated() plain {
	half := p.shape[2] / 2
	return p.columns(0, half).with(p.columns(half, half), func(gate, up float64) float64 { return gate / (1 + math.Exp(-gate)) * up })
}

// normed is RMSNorm over each run of as many columns as gamma has.
func (p plain) normed(gamma plain) plain {
	runs := plain{[]int{len(p.values) / len(gamma.values), len(gamma.values)}, p.values}
	squares := runs.with(runs, multiplied).fold([]int{1}, total)
	runs = runs.with(squares, func(x, sum float64) float64 { return x / math.Sqrt(sum/float64(len(gamma.values))+1e-5) })
	return plain{p.shape, runs.with(plain{[]int{1, len(gamma.values)}, gamma.values}, multiplied).values}
}

func (p plain) linear(weight plain) plain {
	return p.times(plain{append([]int{1}, weight.shape...), weight.values}.transposed(true))
}

// attended is causal attention of the queries p, in heads of that width.
func (p plain) attended(k, v plain, width int) plain {
	out := plain{p.shape, make([]float64, len(p.values))}
	for head := range p.shape[2] / width {
		shared := head / (p.shape[2] / k.shape[2]) * width
		scores := p.columns(head*width, width).times(k.columns(shared, width).transposed(true))
		weights := tabulate(scores.shape, func(at []int) float64 {
			if at[2] > at[1] {
				return math.Inf(-1)
			}
			return scores.at(at...) / math.Sqrt(float64(width))
		}).softMax(2)
		for i, value := range weights.times(v.columns(shared, width)).values {
			out.values[i/width*p.shape[2]+head*width+i%width] = value
		}
	}
	return out
}

// op is a layer without parameters.
type op func(*gorgonia.Node) (*gorgonia.Node, error)

func (o op) Forward(x *gorgonia.Node) (*gorgonia.Node, error) { return o(x) }
func (op) Params() []*autograd.Param                          { return nil }

// checkInFloat64 holds a layer to f, which takes x and then the parameters. Each gradient is held
// to f's central difference along itself, and along a random direction. bound is a share of each
// result's size.
func (e *env) checkInFloat64(l forwarder, format quant.Format, shape []int, bound float64, start func(*graph) *graph, f func(inputs []plain) plain) {
	inputs := []plain{plainOf(mapped(normal(1, tensor.Shape(shape).TotalSize()), quant.BF16.Round), shape...)}
	for _, p := range l.Params() {
		inputs = append(inputs, plainOf(must(p.Read()), p.Shape()...))
	}
	want := f(inputs)
	dy := plainOf(normal(2, len(want.values)), want.shape...)
	got := e.apply(sequence{op(func(x *gorgonia.Node) (*gorgonia.Node, error) { return autograd.ToDevice(x, e.device, format) }), l, op(autograd.ToHost)},
		quant.FP32, dense(inputs[0].floats(), shape...), dy.floats())
	start(got.graph).run()
	e.near("y", want.floats(), valueOf(got.y), bound*max(slices.Max(want.values), -slices.Min(want.values)))

	dot := func(a, b plain) float64 { return total(a.with(b, multiplied).values) }
	for i, node := range append(gorgonia.Nodes{got.x}, got.nodes(l.Params()...)...) {
		const step = 1e-6
		grad := plainOf(gradOf(node), inputs[i].shape...)
		for _, direction := range []plain{grad, plainOf(normal(3, len(grad.values)), grad.shape...)} {
			loss := func(by float64) float64 {
				moved := slices.Clone(inputs)
				moved[i] = inputs[i].with(direction, func(x, d float64) float64 { return x + by*d })
				return dot(f(moved), dy)
			}
			// A random error of relative size bound has this share in any one direction, at four standard deviations.
			slack := 4 * bound * math.Sqrt(dot(grad, grad)*dot(direction, direction)/float64(len(grad.values)))
			slope := (loss(step) - loss(-step)) / (2 * step)
			assert.InDelta(e, slope, dot(grad, direction), slack+bound*math.Abs(slope)+1e-5, "the gradient of %s", node.Name())
		}
	}
}

// eachFormat starts a subtest for each machine, in FP32 and BF16, with the error that each may have.
func (e *env) eachFormat(name string, body func(e *env, format quant.Format, bound float64, start func(*graph) *graph)) {
	for format, bound := range map[quant.Format]float64{quant.FP32: 0x1p-18, quant.BF16: 0x1p-6} {
		e.run(fmt.Sprint(name, " ", format), func(e *env) {
			e.eachMachine(func(e *env, start func(*graph) *graph) { body(e, format, bound, start) })
		})
	}
}

func TestRotateAndSwiGLU(t *testing.T) {
	onDevices(t, func(e *env) {
		for _, size := range [][3]int{{1, 1, 2}, {2, 5, 6}, {1, 67, 64}} {
			shape, frequencies := []int{size[0], size[1], 3 * size[2]}, frequenciesFor(size[2])
			e.eachFormat(fmt.Sprint(size), func(e *env, format quant.Format, bound float64, start func(*graph) *graph) {
				rotate := func(x *gorgonia.Node) (*gorgonia.Node, error) {
					return autograd.Rotate(x, autograd.RotateOptions{Frequencies: frequencies})
				}
				e.checkInFloat64(op(rotate), format, shape, bound, start, func(x []plain) plain { return x[0].rotated(frequencies) })
				e.checkInFloat64(op(autograd.SwiGLU), format, shape, bound, start, func(x []plain) plain { return x[0].gated() })
			})
		}
	})
}

func TestRotaryAttentionAndGatedMLP(t *testing.T) {
	const heads, shared = 4, 2
	onDevices(t, func(e *env) {
		for _, c := range []struct {
			tokens, headWidth int
			norms             bool
		}{{1, 6, false}, {5, 6, true}, {3, 64, false}, {3, 64, true}} {
			e.eachFormat(fmt.Sprint(c), func(e *env, format quant.Format, bound float64, start func(*graph) *graph) {
				options, frequencies, d := e.options("layer", quant.Recipe{}), frequenciesFor(c.headWidth), c.headWidth
				options.NoBias = true
				attention := must(nn.NewRotaryAttention(8, nn.RotaryAttentionOptions{Heads: heads, KeyValueHeads: shared, Frequencies: frequencies, HeadNorms: c.norms}, options))
				if c.norms {
					attention.QueryNorm.Gamma, attention.KeyNorm.Gamma = e.param("q", normal(4, d), d), e.param("k", normal(5, d), d)
				}
				shape := []int{2, c.tokens, 8}
				e.checkInFloat64(attention, format, shape, bound, start, func(in []plain) plain {
					qkv := in[0].normed(in[1]).linear(in[2])
					q, k, v := qkv.columns(0, heads*d), qkv.columns(heads*d, shared*d), qkv.columns((heads+shared)*d, shared*d)
					if c.norms {
						q, k = q.normed(in[3]), k.normed(in[4])
					}
					return q.rotated(frequencies).attended(k.rotated(frequencies), v, d).linear(in[len(in)-1])
				})
				e.checkInFloat64(must(nn.NewGatedMLP(8, d, options)), format, shape, bound, start, func(in []plain) plain {
					return in[0].normed(in[1]).linear(in[2]).gated().linear(in[3])
				})
			})
		}
	})
}

func TestRotaryLayersRefuseWhatDoesNotFit(t *testing.T) {
	on(t, func(e *env) {
		g := e.graph()
		x, two := g.input("x", dense(normal(1, 36), 3, 12)), []float32{1, 0.1}
		second := func(_ any, err error) error { return err }
		attend := func(options autograd.RotaryAttentionOptions) error {
			return second(autograd.RotaryAttention(x, options))
		}
		norm := &autograd.Normalization{Gamma: g.input("gamma", dense(normal(2, 12), 12))}
		for message, err := range map[string]error{
			"rotation: it has no frequencies":             second(autograd.Rotate(x, autograd.RotateOptions{})),
			"a frequency is not finite":                   second(autograd.Rotate(x, autograd.RotateOptions{Frequencies: []float32{inf}})),
			"is not (..., tokens, heads * 8)":             second(autograd.Rotate(x, autograd.RotateOptions{Frequencies: filled(1, 4)})),
			"swiglu: input (3) is not (..., 2 * width)":   second(autograd.SwiGLU(g.input("odd", dense(normal(1, 3), 3)))),
			"3 heads cannot share 2 key-value heads":      attend(autograd.RotaryAttentionOptions{Heads: 3, KeyValueHeads: 2, Frequencies: two}),
			"(2 heads + 2 * 1 key-value heads) * 4":       attend(autograd.RotaryAttentionOptions{Heads: 2, KeyValueHeads: 1, Frequencies: two}),
			"gamma is float32 (12), but must be float32 ": attend(autograd.RotaryAttentionOptions{Heads: 1, Frequencies: two, KeyNorm: norm}),
			"nn: attention has no frequencies":            second(nn.NewRotaryAttention(8, nn.RotaryAttentionOptions{Heads: 2}, nn.Options{})),
			"nn: attention: 0 heads cannot share":         second(nn.NewRotaryAttention(8, nn.RotaryAttentionOptions{Frequencies: two}, nn.Options{})),
		} {
			require.ErrorContains(e, err, message)
		}
	}, onCPU)
}
