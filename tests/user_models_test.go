package tests

import (
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
)

// These tests build ordinary models from stock ops and ours, as a user would.

const features, classes = 12, 4

// classifier is a Linear, a ReLU, a norm and a stock head with a learnt temperature.
type classifier struct {
	*graph
	first        *nn.Linear
	norm         *nn.Norm
	x, targets   *gorgonia.Node
	head, heat   *gorgonia.Node
	logits, loss *gorgonia.Node
}

func (e *env) classifier(r quant.Recipe, count int) *classifier {
	c := &classifier{graph: e.graph(), first: must(nn.NewLinear(features, side, e.options("first", r))), norm: must(nn.NewNorm(side, e.options("norm", r)))}
	batch := c.batch(0, count)
	c.x, c.targets = c.input("x", batch[0]), c.input("targets", batch[1])
	c.head = c.input("head", dense(times(0.3, normal(5, side*classes)), side, classes))
	c.heat = gorgonia.NewScalar(c.ExprGraph, tensor.Float32, gorgonia.WithName("heat"), gorgonia.WithValue(float32(1)))
	h := must(c.norm.Forward(must(gorgonia.Rectify(must(c.first.Forward(c.x))))))
	// Centring over the batch makes every row depend on how many there are.
	h = must(gorgonia.BroadcastSub(h, must(gorgonia.Mean(h, 0)), nil, []byte{0}))
	c.logits = must(gorgonia.Mul(must(gorgonia.Mul(h, c.head)), c.heat))
	c.loss = add(must(autograd.CrossEntropy(c.logits, c.targets, autograd.CrossEntropyOptions{})), must(gorgonia.Mean(must(gorgonia.Square(c.head)))))
	must(gorgonia.Grad(c.loss, append(c.nodes(slices.Concat(c.first.Params(), c.norm.Params())...), c.head, c.heat, c.x)...))
	return c
}

// batch returns points, and as each one's class the largest of its first features.
func (*classifier) batch(number, count int) [2]*tensor.Dense {
	points, targets := normal(uint64(number), count*features), make([]int32, count)
	for i := range targets {
		row := points[i*features:][:classes]
		targets[i] = int32(slices.Index(row, slices.Max(row)))
	}
	return [2]*tensor.Dense{dense(points, count, features), dense(targets, count)}
}

func (c *classifier) train(options autograd.VMOptions, level optim.Level) {
	options.Solver, options.Inputs = c.e.adamW(optim.AdamWOptions{Rate: 0.02, Level: level}), gorgonia.Nodes{c.x}
	c.useVM(options)
}

func (c *classifier) step(number, count int) float32 {
	batch := c.batch(number, count)
	require.NoError(c.e, c.machine.(*autograd.VM).RunBatch(autograd.Batch{c.x: batch[0], c.targets: batch[1]}))
	return valueOf(c.loss)[0]
}

func TestStockVariablesTrainBesideParameters(t *testing.T) {
	evenIfShort(t, func(e *env) {
		for _, level := range []optim.Level{optim.FP32, optim.O2} {
			c := e.classifier(parse("fp8"), 32)
			backing, before, x := c.head.Value().Data().([]float32), valueOf(c.head), valueOf(c.x)
			c.train(autograd.VMOptions{}, level)
			first, last := c.step(0, 32), float32(0)
			for step := range 60 {
				last = c.step(step, 32)
			}
			assert.Less(e, last, first/2)
			e.same("an input whose gradient is only read", x, valueOf(c.x))
			assert.Len(e, gradOf(c.x), len(x))
			trained := valueOf(c.head)
			c.close()
			assert.NotEqual(e, before, trained)
			e.same("the head, back in its own memory", trained, backing)
			assert.NotEqual(e, float32(1), c.heat.Value().Data(), "a scalar")

			path, params := filepath.Join(e.TempDir(), "weights.safetensors"), []*autograd.Param{must(autograd.AsParam(nil, c.heat)), must(autograd.AsParam(nil, c.head))}
			want := weightsOf(params)
			require.NoError(e, nn.SaveWeights(path, params))
			require.NoError(e, params[0].Write([]float32{9}))
			require.NoError(e, nn.LoadWeights(path, params))
			e.same("the weights, saved and loaded", want, slices.Concat(valueOf(c.heat), valueOf(c.head)))
		}
	})
}

// In the first release, a solver left such a variable alone.
func TestAnInputOfOurOpsIsNotTrained(t *testing.T) {
	onDevices(t, func(e *env) {
		l := e.usual(e.linear("layer", quant.Recipe{}))
		x := valueOf(l.x)
		l.useVM(autograd.VMOptions{Solver: e.adamW(optim.AdamWOptions{Rate: 0.1})}).run()
		e.same("x", x, valueOf(l.x))
	})
}

func TestStockOpsFollowBF16Layers(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachMachine(func(e *env, start func(*graph) *graph) {
			g, table := e.graph(), must(nn.NewEmbedding(4, side, e.options("table", parse("bf16"))))
			embedded := must(table.Forward(g.input("ids", dense([]int32{3, 1}, 2))))
			y := must(gorgonia.Tanh(embedded))
			var read, positive gorgonia.Value
			gorgonia.Read(y, &read)
			gorgonia.Read(must(gorgonia.Gt(y, gorgonia.NewConstant(float32(0)), false)), &positive)
			must(gorgonia.Grad(must(gorgonia.Sum(y)), g.nodes(table.Table)...))
			start(g).run()

			weights, grad := mapped(must(table.Table.Read()), quant.BF16.Round), gradOf(table.Table)
			want := mapped(slices.Concat(weights[3*side:], weights[side:2*side]), func(x float32) float32 { return float32(math.Tanh(float64(x))) })
			e.near("y", want, read.(*tensor.Dense).Float32s(), 0x1p-9)
			e.near("the gradient", mapped(want[:side], func(y float32) float32 { return 1 - y*y }), grad[3*side:], 0x1p-7)
			for i, is := range positive.Data().([]bool) {
				assert.Equal(e, want[i] > 0, is)
			}
			if value, resident := y.Value().(*autograd.Value); resident {
				assert.Regexp(e, `^BF16 \(2, 16\) on`, value.String())
				assert.NotEqual(e, tensor.Float32, value.Dtype())
			}
		})
	})
}

// Programs of the first release declare such variables with the dtype of an uploaded value.
func TestABF16VariableAddsToOurResults(t *testing.T) {
	onDevices(t, func(e *env) {
		e.eachMachine(func(e *env, start func(*graph) *graph) {
			g, uploaded := e.graph(), must(autograd.Upload(e.device, dense([]float32{1, 2}, 1, 2), quant.BF16))
			defer uploaded.Free()
			x := gorgonia.NewMatrix(g.ExprGraph, uploaded.Dtype(), gorgonia.WithName("uploaded"), gorgonia.WithShape(1, 2), gorgonia.WithValue(uploaded))
			y := add(x, must(autograd.ToDevice(g.input("x", dense([]float32{10, 20}, 1, 2)), e.device, quant.BF16)))
			y = must(autograd.ToHost(add(y, must(autograd.Map("square", func(x autograd.Expr) autograd.Expr { return x.Pow(autograd.Const(2)) }, x)))))
			start(g).run()
			e.same("y", []float32{12, 26}, valueOf(y))
		})
	})
}

func TestActivationsFuseIntoCasts(t *testing.T) {
	mish := func(x *gorgonia.Node) (*gorgonia.Node, error) {
		return autograd.Map("mish", func(x autograd.Expr) autograd.Expr { return x.Mul(x.Exp().Log1p().Tanh()) }, x)
	}
	leaky := func(x *gorgonia.Node) (*gorgonia.Node, error) { return gorgonia.LeakyRelu(x, 0.1) }
	onLowerings(t, func(e *env) {
		count := func(activation func(*gorgonia.Node) (*gorgonia.Node, error)) int {
			g, up, down := e.graph(), e.linear("up", parse("fp8")), e.linear("down", parse("fp8"))
			x := must(autograd.ToDevice(g.input("x", batch(rows)), e.device, quant.BF16))
			y := must(down.Forward(must(activation(must(up.Forward(x))))))
			g.seed(y, normal(2, rows*side), g.nodes(up.Weight, down.Weight)...)
			g.useVM(autograd.VMOptions{}).run()
			return len(e.watch(g.run))
		}
		want := count(func(x *gorgonia.Node) (*gorgonia.Node, error) { return x, nil })
		for name, activation := range map[string]func(*gorgonia.Node) (*gorgonia.Node, error){
			"a user's": mish, "SiLU": autograd.SiLU, "Rectify": gorgonia.Rectify, "LeakyRelu": leaky, "Tanh": gorgonia.Tanh, "Sigmoid": gorgonia.Sigmoid,
			"dropout": (&autograd.Dropout{Rate: 0.1}).Forward,
		} {
			assert.Equal(e, want, count(activation), "kernels with %s, against none", name)
		}
	})
}

func TestALowRankAdapterBesideAnFP8Linear(t *testing.T) {
	const rank, count = 2, 32
	evenIfShort(t, func(e *env) {
		g, base := e.graph(), e.linear("base", parse("fp8"))
		weights := weightsOf(base.Params())
		// The task is the base layer, plus a change of rank 2.
		change := plainOf(times(0.4, normal(7, side*rank)), side, rank).times(plainOf(times(0.4, normal(8, side*rank)), rank, side))
		points := plainOf(normal(1, count*side), count, side)
		wanted := points.times(plainOf(must(base.Weight.Read()), side, side).transposed(true).with(change, plus)).with(plainOf(must(base.Bias.Read()), 1, side), plus)

		x, y := g.input("x", dense(points.floats(), count, side)), g.input("y", dense(wanted.floats(), count, side))
		down, up := g.input("down", dense(times(0.1, normal(2, side*rank)), side, rank)), g.input("up", dense(filled(0, rank*side), rank, side))
		adapted := add(must(base.Forward(x)), must(gorgonia.Mul(must(gorgonia.Mul(x, down)), up)))
		loss := must(gorgonia.Mean(must(gorgonia.Square(must(gorgonia.Sub(adapted, y))))))
		must(gorgonia.Grad(loss, down, up))
		g.useVM(autograd.VMOptions{Solver: e.adamW(optim.AdamWOptions{Rate: 0.03})}).run()
		first := valueOf(loss)[0]
		for range 150 {
			g.run()
		}
		assert.Less(e, valueOf(loss)[0], first/100, "what is left is FP8's rounding")
		e.same("the base layer", weights, weightsOf(base.Params()))
		memory := e.device.Memory()
		assert.Equal(e, [2]int64{4 * 2 * side * rank, 8 * 2 * side * rank}, [2]int64{memory.Gradients, memory.Moments}, "the adapter's alone")
	})
}
