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
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/quant"
)

// function is an FP32 graph whose leaves are all differentiated.
type function struct {
	*graph
	// params makes the leaves that weight returns parameters, not plain variables.
	params bool
	leaves gorgonia.Nodes
	values [][]float32
	// unit has gorgonia.Grad seed a scalar result with its constant 1.
	unit bool
}

func (f *function) leaf(param bool, shape ...int) *gorgonia.Node {
	name := fmt.Sprint("leaf", len(f.leaves))
	values := times(0.7, normal(uint64(len(f.leaves)), tensor.Shape(shape).TotalSize()))
	var node *gorgonia.Node
	if param {
		node = f.e.param(name, values, shape...).Node(f.ExprGraph)
	} else {
		node = f.input(name, dense(values, shape...))
	}
	f.leaves, f.values = append(f.leaves, node), append(f.values, values)
	return node
}

func (f *function) weight(shape ...int) *gorgonia.Node { return f.leaf(f.params, shape...) }

// x is an input. Where no parameter names the device, ToDevice does.
func (f *function) x(shape ...int) *gorgonia.Node {
	return must(autograd.ToDevice(f.leaf(false, shape...), f.e.device, quant.FP32))
}

func (f *function) ids(name string, ids ...int) *gorgonia.Node {
	return f.input(name, dense(ids, 2, len(ids)/2))
}

func (f *function) linear(x, weight *gorgonia.Node) *gorgonia.Node {
	return must(autograd.Linear(x, weight, autograd.LinearOptions{}))
}

func (f *function) norm(rms, zeroCentered bool) *gorgonia.Node {
	how := autograd.Normalization{Gamma: f.weight(7), RMS: rms, ZeroCentered: zeroCentered}
	if !rms {
		how.Beta = f.weight(7)
	}
	return must(autograd.Normalize("", f.x(3, 7), how))
}

func (f *function) head(name string, weight *gorgonia.Node) *gorgonia.Node {
	return must(autograd.HeadLoss("", f.x(2, 5, 3), weight, f.ids(name, 0, 4, 2, 2, 1, 3, 4, 0, 1, 1)))
}

func (f *function) unitHead() *gorgonia.Node {
	f.unit = true
	return f.head("targets", f.weight(5, 3))
}

func (f *function) seededHead() *gorgonia.Node { return f.head("targets", f.weight(5, 3)) }

func (f *function) ignoringHead() *gorgonia.Node {
	targets := f.ids("targets", 0, -1, 2, 2, 1, 3, 4, 0, -1, 1)
	return must(autograd.LinearCrossEntropy(f.x(2, 5, 3), f.weight(5, 3), targets, autograd.LinearCrossEntropyOptions{Ignore: []int{-1, 3}}))
}

func add(a, b *gorgonia.Node) *gorgonia.Node { return must(gorgonia.Add(a, b)) }

var functions = map[string]func(f *function) *gorgonia.Node{
	"linear": func(f *function) *gorgonia.Node {
		return must(autograd.Linear(f.x(2, 2, 5), f.weight(3, 5), autograd.LinearOptions{Bias: f.weight(3)}))
	},
	"layer norm":               func(f *function) *gorgonia.Node { return f.norm(false, false) },
	"rms norm":                 func(f *function) *gorgonia.Node { return f.norm(true, false) },
	"zero-centred norm":        func(f *function) *gorgonia.Node { return f.norm(false, true) },
	"zero-centred rms norm":    func(f *function) *gorgonia.Node { return f.norm(true, true) },
	"gelu":                     func(f *function) *gorgonia.Node { return must(autograd.GELU(f.x(3, 5))) },
	"attention":                func(f *function) *gorgonia.Node { return must(autograd.CausalAttention("", f.x(2, 3, 12), 2)) },
	"head":                     (*function).unitHead,
	"head with a seed of -2.5": (*function).seededHead,
	"SiLU":                     func(f *function) *gorgonia.Node { return must(autograd.SiLU(f.x(2, 5))) },
	"exact GELU":               func(f *function) *gorgonia.Node { return must(autograd.ExactGELU(f.x(2, 5))) },
	"a function of two": func(f *function) *gorgonia.Node {
		return must(autograd.Map2("mine", func(x, y autograd.Expr) autograd.Expr {
			positive := y.Mul(y).Add(autograd.Const(1))
			return x.Tanh().Div(positive.Sqrt()).Sub(positive.Pow(x.Sin()).Log1p()).Add(x.Neg().Exp().Mul(y.Cos()))
		}, f.x(2, 5), f.x(2, 5)))
	},
	"slices, joined": func(f *function) *gorgonia.Node {
		x := f.x(2, 3, 4)
		return must(autograd.Concat(1, must(autograd.Slice(x, 1, 1, 3)), f.x(2, 1, 4), must(autograd.Slice(x, 1, 1, 2))))
	},
	"cross-entropy": func(f *function) *gorgonia.Node {
		return must(autograd.CrossEntropy(f.x(2, 2, 5), f.ids("targets", 4, -100, 0, 2), autograd.CrossEntropyOptions{Ignore: []int{-100}}))
	},
	"grouped attention with lengths": func(f *function) *gorgonia.Node {
		return must(autograd.Attention(f.x(2, 2, 8), f.x(2, 3, 4), f.x(2, 3, 4), autograd.AttentionOptions{Heads: 4, Lengths: f.ids("lengths", 3, 2)}))
	},
	"attention on slices": func(f *function) *gorgonia.Node {
		qkv := f.x(2, 3, 8)
		part := func(start, end int) *gorgonia.Node { return must(autograd.Slice(qkv, 2, start, end)) }
		return must(autograd.Attention(part(0, 4), part(4, 6), part(6, 8), autograd.AttentionOptions{Heads: 2, Causal: true}))
	},
	"SwiGLU": func(f *function) *gorgonia.Node { return must(autograd.SwiGLU(f.x(2, 2, 6))) },
	"rotation": func(f *function) *gorgonia.Node {
		return must(autograd.Rotate(f.x(2, 3, 8), autograd.RotateOptions{Frequencies: []float32{1, 0.3}}))
	},
	"rotary attention": func(f *function) *gorgonia.Node {
		return must(autograd.RotaryAttention(f.x(2, 3, 16), autograd.RotaryAttentionOptions{Heads: 2, KeyValueHeads: 1, Frequencies: []float32{1, 0.3}}))
	},
	"rotary attention with norms": func(f *function) *gorgonia.Node {
		norm := func() *autograd.Normalization {
			return &autograd.Normalization{Gamma: f.weight(4), RMS: true, Epsilon: 0.5}
		}
		options := autograd.RotaryAttentionOptions{Heads: 2, KeyValueHeads: 1, Frequencies: []float32{1, 0.3}, QueryNorm: norm(), KeyNorm: norm()}
		return must(autograd.RotaryAttention(f.x(1, 3, 16), options))
	},
	"head that ignores targets": (*function).ignoringHead,
	"head times a scalar": func(f *function) *gorgonia.Node {
		f.unit = true
		return must(gorgonia.Mul(f.ignoringHead(), f.scalar("share", 1.5)))
	},
	"conversions": func(f *function) *gorgonia.Node { return must(autograd.ToHost(f.x(2, 3))) },
	"layer norm linear": func(f *function) *gorgonia.Node {
		norm := &autograd.Normalization{Gamma: f.weight(7), Beta: f.weight(7)}
		return must(autograd.Linear(f.x(3, 7), f.weight(2, 7), autograd.LinearOptions{Bias: f.weight(2), Norm: norm}))
	},
	"embedding": func(f *function) *gorgonia.Node {
		return must(autograd.Embed(f.ids("ids", 3, 0, 3, 1, 3, 0), f.weight(5, 3), autograd.EmbedOptions{Positions: f.weight(4, 3)}))
	},
	"two heads on one weight": func(f *function) *gorgonia.Node {
		weight := f.weight(5, 3)
		f.unit = true
		return add(f.head("first", weight), f.head("second", weight))
	},
	"tied head": func(f *function) *gorgonia.Node {
		table := f.weight(5, 3)
		x := must(autograd.Embed(f.ids("ids", 3, 0, 3, 1), table, autograd.EmbedOptions{}))
		f.unit = true
		return must(autograd.HeadLoss("", x, table, f.ids("targets", 1, 4, 0, 3)))
	},
	"residuals with fan-out": func(f *function) *gorgonia.Node {
		x, weight := f.x(2, 4), f.weight(4, 4)
		h := f.linear(x, weight)
		sum := add(add(x, h), f.linear(must(autograd.GELU(h)), weight))
		normed := must(autograd.Normalize("", add(sum, sum), autograd.Normalization{Gamma: f.weight(4)}))
		return must(autograd.ToHost(add(sum, normed)))
	},
	"computed weight": func(f *function) *gorgonia.Node {
		weight := must(autograd.ToDevice(f.weight(3, 3), f.e.device, quant.FP32))
		return f.linear(f.linear(f.x(2, 3), must(autograd.GELU(weight))), weight)
	},
	"weight as input and addend": func(f *function) *gorgonia.Node {
		weight, shift := f.weight(3, 3), f.weight(3, 3)
		y := f.linear(add(f.leaf(false, 3, 3), weight), weight)
		return add(add(y, f.linear(weight, weight)), shift)
	},
}

// checkGradients compares each gradient of L = Σ y·dy with the five-point
// difference (8(L₁ - L₋₁) - (L₂ - L₋₂)) / 12h. Its own error, h⁴ L⁽⁵⁾ / 30, is
// below that of rounding: with each y off by up to 2⁻²⁰ (|y| + 1), the difference is
// off by 18/12h times Σ 2⁻²⁰ (|y| + 1) |dy|.
func (f *function) checkGradients(y *gorgonia.Node, start func(*graph) *graph) {
	const h = 0x1p-5
	dy := []float32{-2.5}
	switch {
	case f.unit:
		dy[0] = 1
		must(gorgonia.Grad(y, f.leaves...))
	case y.IsScalar():
		f.seed(y, dy, f.leaves...)
	default:
		dy = normal(99, y.Shape().TotalSize())
		f.seed(y, dy, f.leaves...)
	}
	start(f.graph).run()
	var bound float64
	for i, value := range valueOf(y) {
		bound += 18 / (12 * h) * 0x1p-20 * (math.Abs(float64(value)) + 1) * math.Abs(float64(dy[i]))
	}
	var got [][]float32
	for _, leaf := range f.leaves {
		got = append(got, gradOf(leaf))
	}
	for at, leaf := range f.leaves {
		want := make([]float64, len(f.values[at]))
		for i := range want {
			for _, point := range [][2]float64{{-2, 1}, {-1, -8}, {1, 8}, {2, -1}} {
				moved := slices.Clone(f.values[at])
				moved[i] += float32(point[0] * h)
				f.let(leaf, moved)
				f.run()
				for j, value := range valueOf(y) {
					want[i] += point[1] / (12 * h) * float64(value) * float64(dy[j])
				}
			}
		}
		f.let(leaf, f.values[at])
		require.NoError(f.e, difference(want, got[at], func(int) float64 { return bound }), "leaf %d %v", at, leaf.Shape())
		assert.Greater(f.e, max(slices.Max(want), -slices.Min(want)), 50*bound, "leaf %d's gradient is too small to tell", at)
	}
}

func (e *env) checkFunction(name string, build func(*function) *gorgonia.Node) {
	for _, params := range []bool{true, false} {
		e.run(fmt.Sprintf("%s params=%t", name, params), func(e *env) {
			e.eachMachine(func(e *env, start func(*graph) *graph) {
				f := &function{graph: e.graph(), params: params}
				f.checkGradients(build(f), start)
			})
		})
	}
}

func TestFiniteDifferences(t *testing.T) {
	onDevices(t, func(e *env) {
		for name, build := range functions {
			e.checkFunction(name, build)
		}
	})
}

// This test is not parallel: others wait until the chunks have their size back.
func TestHeadInChunks(t *testing.T) {
	usual := program.ChunkElements
	t.Cleanup(func() { program.ChunkElements = usual })
	program.ChunkElements = 20
	on(t, func(e *env) {
		f := &function{graph: e.graph()}
		f.unitHead()
		assert.Len(e, only[*backend.CrossEntropy](e.watch(f.useVM(autograd.VMOptions{}).run)), 3)
		if !testing.Short() {
			e.checkFunction("unit seed", (*function).unitHead)
			e.checkFunction("seed of -2.5", (*function).seededHead)
			e.checkFunction("ignoring", (*function).ignoringHead)
		}
	}, onCPU, onGPU)
}
