package tests

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
)

// graph is a graph under test, and the machine that runs it.
type graph struct {
	*gorgonia.ExprGraph
	e       *env
	machine gorgonia.VM
}

func (e *env) graph() *graph { return &graph{ExprGraph: gorgonia.NewGraph(), e: e} }

// dense returns a tensor that holds a copy of values.
func dense[T any](values []T, shape ...int) *tensor.Dense {
	return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(slices.Clone(values)))
}

// input adds a variable that has a value.
func (g *graph) input(name string, value *tensor.Dense) *gorgonia.Node {
	return gorgonia.NewTensor(g.ExprGraph, value.Dtype(), value.Dims(),
		gorgonia.WithShape(value.Shape()...), gorgonia.WithName(name), gorgonia.WithValue(value))
}

func (g *graph) scalar(name string, value float32) *gorgonia.Node {
	return gorgonia.NewScalar(g.ExprGraph, tensor.Float32, gorgonia.WithName(name), gorgonia.WithValue(value))
}

func (g *graph) let(node *gorgonia.Node, values []float32) {
	require.NoError(g.e, gorgonia.Let(node, dense(values, node.Shape()...)))
}

func (g *graph) nodes(params ...*autograd.Param) gorgonia.Nodes {
	return autograd.Nodes(g.ExprGraph, params...)
}

// seed differentiates y, and returns the variable that holds its gradient.
func (g *graph) seed(y *gorgonia.Node, values []float32, wrt ...*gorgonia.Node) *gorgonia.Node {
	var dy *gorgonia.Node
	if y.IsScalar() {
		dy = g.scalar("dy", values[0])
	} else {
		dy = g.input("dy", dense(values, y.Shape()...))
	}
	must(gorgonia.Backpropagate(gorgonia.Nodes{y}, gorgonia.Nodes{dy}, wrt))
	return dy
}

func (g *graph) useVM(options autograd.VMOptions) *graph {
	return g.use(must(autograd.NewVM(g.ExprGraph, options)))
}

func (g *graph) useTape(options ...gorgonia.VMOpt) *graph {
	return g.use(gorgonia.NewTapeMachine(g.ExprGraph, options...))
}

func (g *graph) use(machine gorgonia.VM) *graph {
	g.machine = machine
	g.e.Cleanup(g.close)
	return g
}

func (g *graph) close() {
	if g.machine != nil {
		assert.NoError(g.e, g.machine.Close())
		g.machine = nil
	}
}

func (g *graph) try() error {
	g.machine.Reset()
	return g.machine.RunAll()
}

func (g *graph) run() {
	g.e.Helper()
	require.NoError(g.e, g.try())
}

// eachMachine starts a subtest for our VM and one for the stock tape.
func (e *env) eachMachine(body func(e *env, start func(*graph) *graph)) {
	e.run("vm", func(e *env) { body(e, onVM) })
	e.run("tape", func(e *env) { body(e, func(g *graph) *graph { return g.useTape() }) })
}

func onVM(g *graph) *graph { return g.useVM(autograd.VMOptions{}) }

// floats returns a copy of a value's elements, wherever they are.
func floats(value gorgonia.Value) []float32 {
	if resident, ok := value.(*autograd.Value); ok {
		value = must(resident.Download())
	}
	if scalar, ok := value.Data().(float32); ok {
		return []float32{scalar}
	}
	return slices.Clone(value.Data().([]float32))
}

func valueOf(node *gorgonia.Node) []float32      { return floats(node.Value()) }
func gradOf(holder gorgonia.ValueGrad) []float32 { return floats(must(holder.Grad())) }

func (e *env) param(name string, values []float32, shape ...int) *autograd.Param {
	return must(autograd.NewParam(e.device, name, dense(values, shape...)))
}

func (e *env) options(name string, r quant.Recipe) nn.Options {
	return nn.Options{Name: name, Device: e.device, Recipe: r, Init: nn.Normal(0.2, 1)}
}

func (e *env) adamW(options optim.AdamWOptions) *optim.AdamW {
	solver := must(optim.NewAdamW(options))
	e.Cleanup(func() { assert.NoError(e, solver.Close()) })
	return solver
}

// layer is a graph that applies one layer to x, and differentiates it from dy.
type layer struct {
	*graph
	x, y, dy *gorgonia.Node
}

type forwarder interface {
	Forward(*gorgonia.Node) (*gorgonia.Node, error)
	Params() []*autograd.Param
}

// apply has l compute in format, between a float32 x and y. It starts no machine.
func (e *env) apply(l forwarder, format quant.Format, x *tensor.Dense, dy []float32) layer {
	g := e.graph()
	in := g.input("x", x)
	var y *gorgonia.Node
	if format == quant.FP32 {
		y = must(l.Forward(in))
	} else {
		y = must(autograd.ToHost(must(l.Forward(must(autograd.ToDevice(in, e.device, format))))))
	}
	return layer{g, in, y, g.seed(y, dy, append(g.nodes(l.Params()...), in)...)}
}

// sequence applies its layers in turn.
type sequence []forwarder

func (s sequence) Forward(x *gorgonia.Node) (y *gorgonia.Node, err error) {
	for _, l := range s {
		x = must(l.Forward(x))
	}
	return x, nil
}

func (s sequence) Params() (params []*autograd.Param) {
	for _, l := range s {
		params = append(params, l.Params()...)
	}
	return params
}

// frozen hides a layer's parameters, so that they get no gradients.
type frozen struct{ forwarder }

func (frozen) Params() []*autograd.Param { return nil }

// The usual layer is square, and takes a batch of this many rows.
const rows, side = 8, 16

func (e *env) linear(name string, r quant.Recipe) *nn.Linear {
	return must(nn.NewLinear(side, side, e.options(name, r)))
}

// usual is apply for the usual batch, in float32.
func (e *env) usual(l forwarder) layer {
	return e.apply(l, quant.FP32, dense(normal(1, rows*side), rows, side), normal(2, rows*side))
}

// normal returns seeded draws from N(0, 1).
func normal(seed uint64, count int) []float32 {
	random, values := rand.New(rand.NewPCG(seed, 7)), make([]float32, count)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return values
}

func filled(value float32, count int) []float32 { return slices.Repeat([]float32{value}, count) }

func mapped(values []float32, f func(float32) float32) []float32 {
	out := make([]float32, len(values))
	for i, value := range values {
		out[i] = f(value)
	}
	return out
}

func times(factor float32, values []float32) []float32 {
	return mapped(values, func(x float32) float32 { return factor * x })
}

func identity(size int) []float32 {
	values := make([]float32, size*size)
	for i := range size {
		values[i*size+i] = 1
	}
	return values
}

// difference describes the first element of got that is further from want than
// its bound, and the worst. A NaN is always too far.
func difference[T float32 | float64](want []T, got []float32, bound func(i int) float64) error {
	if len(got) != len(want) {
		return fmt.Errorf("got %d elements, want %d", len(got), len(want))
	}
	var first error
	var count int
	var worst float64
	for i := range want {
		distance := math.Abs(float64(got[i]) - float64(want[i]))
		if distance <= bound(i) {
			continue
		}
		worst = max(worst, distance/bound(i))
		if count++; first == nil {
			first = fmt.Errorf("element %d is %.9g, want %.9g within %.3g", i, got[i], want[i], bound(i))
		}
	}
	if first != nil {
		return fmt.Errorf("%w; %d of %d differ, the worst by %.3g times its bound", first, count, len(want), worst)
	}
	return nil
}

// near checks each element against one absolute bound.
func (e *env) near(what string, want, got []float32, bound float64) {
	e.Helper()
	assert.NoError(e, difference(want, got, func(int) float64 { return bound }), what)
}

// nearSum checks a sum of gradients that a device may have made in another order:
// in FP32, or in the 14 bits of a GPU's FP8 tensor cores, over at most 32 terms.
func (e *env) nearSum(what string, got []float32, parts ...[]float32) {
	e.Helper()
	want, bound := make([]float32, len(got)), 0.0
	for _, part := range parts {
		for i, value := range part {
			want[i] += value
		}
		bound += 32 * 0x1p-23 * float64(numeric.Amax(part))
	}
	if e.kind == onGPU {
		bound *= 0x1p10
	}
	e.near(what, want, got, bound)
}

// same checks that the values are equal, and none is NaN.
func (e *env) same(what string, want, got []float32) {
	e.Helper()
	e.near(what, want, got, 0)
}
