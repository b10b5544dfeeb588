package tests

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/quant"
)

// term is a node of a random graph, with the way to compute it in float64.
type term struct {
	plain
	node    *gorgonia.Node
	inputs  []*term
	compute func(inputs ...plain) plain
	// read says that an op reads it, and mask that it is a comparison.
	read, mask bool
}

// randomGraph is stock ops on a few variables, and a loss that weighs every value that no op reads.
type randomGraph struct {
	*graph
	*rand.Rand
	format           quant.Format
	terms, variables []*term
	loss             *term
	ops              []string
}

// discarded is the panic that gives up on a graph: one that is too near a kink for a finite
// difference, or that Gorgonia cannot build.
type discarded string

func discardIf(condition bool, reason string) {
	if condition {
		panic(discarded(reason))
	}
}

// margin is how far from a kink, or a tie, every value stays.
const margin = 2e-3

func (g *randomGraph) add(node *gorgonia.Node, err error) func(func(...plain) plain, ...*term) *term {
	return func(compute func(...plain) plain, inputs ...*term) *term {
		t := &term{node: node, inputs: inputs, compute: compute}
		t.update()
		discardIf(err != nil || !slices.Equal(node.Shape(), t.shape), "Gorgonia refuses an op, or gives it another shape")
		discardIf(len(t.values) > 3000 || slices.ContainsFunc(t.values, func(v float64) bool { return !(math.Abs(v) < 300) }), "too large")
		for _, input := range inputs {
			input.read = true
		}
		g.terms = append(g.terms, t)
		return t
	}
}

func (t *term) update() {
	if t.compute != nil {
		inputs := make([]plain, len(t.inputs))
		for i, input := range t.inputs {
			inputs[i] = input.plain
		}
		t.plain = t.compute(inputs...)
	}
}

func (g *randomGraph) draw(shape []int) plain {
	return tabulate(shape, func([]int) float64 { return float64(float32(g.NormFloat64())) })
}

func (g *randomGraph) constant(shape ...int) *term {
	t := &term{plain: g.draw(shape)}
	if name := gorgonia.WithName(fmt.Sprint("constant", g.Uint64())); len(shape) == 0 {
		t.node = g.AddNode(gorgonia.NewConstant(t.floats()[0], name))
	} else {
		t.node = g.AddNode(gorgonia.NewConstant(dense(t.floats(), shape...), name))
	}
	return t
}

func (g *randomGraph) variable(shape ...int) *term {
	t, name := &term{plain: g.draw(shape)}, fmt.Sprint("x", len(g.variables))
	if g.variables = append(g.variables, t); len(shape) == 0 {
		t.node = gorgonia.NewScalar(g.ExprGraph, tensor.Float32, gorgonia.WithName(name), gorgonia.WithValue(t.floats()[0]))
		return t
	}
	if t.node = g.input(name, dense(t.floats(), shape...)); g.format == quant.BF16 {
		return g.add(autograd.ToDevice(t.node, g.e.device, g.format))(func(in ...plain) plain { return in[0] }, t)
	}
	return t
}

func (g *randomGraph) side() int { return []int{1, 2, 3, 3, 4, 5, 7, 8, 9, 16}[g.IntN(10)] }

// operand returns a recent value with that many axes, or else a new variable.
func (g *randomGraph) operand(least, most int) *term {
	for i, t := range slices.Backward(g.terms) {
		if len(t.shape) >= least && len(t.shape) <= most && (i == 0 || g.IntN(4) > 0) {
			return t
		}
	}
	shape := make([]int, least+g.IntN(most-least+1))
	for i := range shape {
		shape[i] = min(g.side(), 20/len(shape))
	}
	return g.variable(shape...)
}

// shaped returns an earlier value of a shape, a new variable or a constant.
func (g *randomGraph) shaped(shape ...int) *term {
	if at := slices.IndexFunc(g.terms, func(t *term) bool { return slices.Equal(t.shape, shape) && g.IntN(3) == 0 }); at >= 0 {
		return g.terms[at]
	} else if g.IntN(4) == 0 {
		return g.constant(shape...)
	}
	return g.variable(shape...)
}

func (g *randomGraph) unary(op func(*gorgonia.Node) (*gorgonia.Node, error), f func(float64) float64, x *term) *term {
	return g.add(op(x.node))(func(in ...plain) plain { return in[0].each(f) }, x)
}

func (g *randomGraph) binary(op func(a, b *gorgonia.Node) (*gorgonia.Node, error), f func(a, b float64) float64, a, b *term) *term {
	return g.add(op(a.node, b.node))(func(in ...plain) plain { return in[0].with(in[1], f) }, a, b)
}

func plus(a, b float64) float64       { return a + b }
func minus(a, b float64) float64      { return a - b }
func multiplied(a, b float64) float64 { return a * b }

// positive returns x² + 1/2.
func (g *randomGraph) positive(x *term) *term {
	half := &term{plain: plain{values: []float64{0.5}}, node: g.AddNode(gorgonia.NewConstant(float32(0.5)))}
	return g.binary(gorgonia.Add, plus, g.unary(gorgonia.Square, func(v float64) float64 { return v * v }, x), half)
}

func awayFromZero(p plain) {
	discardIf(slices.ContainsFunc(p.values, func(v float64) bool { return math.Abs(v) < margin }), "near a kink")
}

type randomOp struct {
	name string
	add  func(*randomGraph)
}

func unaryOp(name string, op func(*gorgonia.Node) (*gorgonia.Node, error), f func(float64) float64) randomOp {
	return randomOp{name, func(g *randomGraph) {
		x := g.operand(0, 4)
		switch name {
		case "Sqrt", "Log", "Log1p", "Inverse":
			x = g.positive(x)
		case "Abs", "Rectify", "LeakyRelu":
			awayFromZero(x.plain)
		}
		g.unary(op, f, x)
	}}
}

type broadcaster func(a, b *gorgonia.Node, left, right []byte) (*gorgonia.Node, error)

// binaryOps returns an op on equal shapes or a scalar, and the op that broadcasts.
func binaryOps(name string, op func(a, b *gorgonia.Node) (*gorgonia.Node, error), broadcast broadcaster, f func(a, b float64) float64) []randomOp {
	apply := func(g *randomGraph, op func(a, b *gorgonia.Node) (*gorgonia.Node, error), a, b *term) {
		switch name {
		case "HadamardDiv":
			b = g.positive(b)
		case "Pow":
			a, b = g.positive(a), g.unary(gorgonia.Tanh, math.Tanh, b)
		case "Lt", "Gt", "Lte", "Gte", "Eq", "Ne": // these have no gradient, so they mask an operand
			awayFromZero(a.with(b.plain, minus))
			mask := g.binary(op, f, a, b)
			mask.mask = true
			g.binary(gorgonia.HadamardProd, multiplied, mask, g.variable(mask.shape...))
			return
		}
		g.binary(op, f, a, b)
	}
	return []randomOp{{name, func(g *randomGraph) {
		a := g.operand(0, 4)
		pair := []*term{a, g.shaped([][]int{a.shape, a.shape, nil}[g.IntN(3)]...)}
		first := g.IntN(2)
		apply(g, op, pair[first], pair[1-first])
	}}, {"Broadcast" + name, func(g *randomGraph) {
		a := g.operand(2, 4)
		small, axes := slices.Clone(a.shape), []byte{}
		for _, axis := range g.axes(len(small)) {
			small[axis], axes = 1, append(axes, byte(axis))
		}
		if b := g.shaped(small...); g.IntN(2) == 0 {
			apply(g, func(a, b *gorgonia.Node) (*gorgonia.Node, error) { return broadcast(a, b, nil, axes) }, a, b)
		} else {
			apply(g, func(a, b *gorgonia.Node) (*gorgonia.Node, error) { return broadcast(a, b, axes, nil) }, b, a)
		}
	}}}
}

func comparisonOps(name string, op func(a, b *gorgonia.Node, same bool) (*gorgonia.Node, error),
	broadcast func(a, b *gorgonia.Node, same bool, left, right []byte) (*gorgonia.Node, error), holds func(a, b float64) bool,
) []randomOp {
	return binaryOps(name, func(a, b *gorgonia.Node) (*gorgonia.Node, error) { return op(a, b, true) },
		func(a, b *gorgonia.Node, left, right []byte) (*gorgonia.Node, error) {
			return broadcast(a, b, true, left, right)
		},
		func(a, b float64) float64 { return map[bool]float64{true: 1}[holds(a, b)] })
}

// axes returns some of them, in order.
func (g *randomGraph) axes(count int) []int {
	return slices.Sorted(slices.Values(g.Perm(count)[:1+g.IntN(count)]))
}

func reductionOp(name string, op func(*gorgonia.Node, ...int) (*gorgonia.Node, error), f func([]float64) float64) randomOp {
	return randomOp{name, func(g *randomGraph) {
		x := g.operand(1, 4)
		axes := g.axes(len(x.shape))
		x.fold(axes, func(values []float64) float64 {
			slices.Sort(values)
			discardIf(name == "Max" && len(values) > 1 && values[len(values)-1]-values[len(values)-2] < margin, "near a tie")
			return 0
		})
		g.add(op(x.node, axes...))(func(in ...plain) plain { return in[0].fold(axes, f).without(axes...) }, x)
	}}
}

var randomOps = slices.Concat(
	binaryOps("Add", gorgonia.Add, gorgonia.BroadcastAdd, plus),
	binaryOps("Sub", gorgonia.Sub, gorgonia.BroadcastSub, minus),
	binaryOps("HadamardProd", gorgonia.HadamardProd, gorgonia.BroadcastHadamardProd, multiplied),
	binaryOps("HadamardDiv", gorgonia.HadamardDiv, gorgonia.BroadcastHadamardDiv, func(a, b float64) float64 { return a / b }),
	binaryOps("Pow", gorgonia.Pow, gorgonia.BroadcastPow, math.Pow),
	comparisonOps("Lt", gorgonia.Lt, gorgonia.BroadcastLt, func(a, b float64) bool { return a < b }),
	comparisonOps("Gt", gorgonia.Gt, gorgonia.BroadcastGt, func(a, b float64) bool { return a > b }),
	comparisonOps("Lte", gorgonia.Lte, gorgonia.BroadcastLte, func(a, b float64) bool { return a <= b }),
	comparisonOps("Gte", gorgonia.Gte, gorgonia.BroadcastGte, func(a, b float64) bool { return a >= b }),
	comparisonOps("Eq", gorgonia.Eq, gorgonia.BroadcastEq, func(a, b float64) bool { return a == b }),
	comparisonOps("Ne", gorgonia.Ne, gorgonia.BroadcastNe, func(a, b float64) bool { return a != b }),
	[]randomOp{
		unaryOp("Neg", gorgonia.Neg, func(v float64) float64 { return -v }), unaryOp("Abs", gorgonia.Abs, math.Abs),
		unaryOp("Square", gorgonia.Square, func(v float64) float64 { return v * v }), unaryOp("Sqrt", gorgonia.Sqrt, math.Sqrt),
		unaryOp("Cube", gorgonia.Cube, func(v float64) float64 { return v * v * v }), unaryOp("Inverse", gorgonia.Inverse, func(v float64) float64 { return 1 / v }),
		unaryOp("Exp", gorgonia.Exp, math.Exp), unaryOp("Expm1", gorgonia.Expm1, math.Expm1),
		unaryOp("Log", gorgonia.Log, math.Log), unaryOp("Log1p", gorgonia.Log1p, math.Log1p),
		unaryOp("Sin", gorgonia.Sin, math.Sin), unaryOp("Cos", gorgonia.Cos, math.Cos), unaryOp("Tanh", gorgonia.Tanh, math.Tanh),
		unaryOp("Sigmoid", gorgonia.Sigmoid, func(v float64) float64 { return 1 / (1 + math.Exp(-v)) }),
		unaryOp("Softplus", gorgonia.Softplus, func(v float64) float64 { return math.Log1p(math.Exp(v)) }),
		unaryOp("Rectify", gorgonia.Rectify, func(v float64) float64 { return max(v, 0) }),
		unaryOp("LeakyRelu", func(x *gorgonia.Node) (*gorgonia.Node, error) { return gorgonia.LeakyRelu(x, 0.25) }, func(v float64) float64 { return max(v, v/4) }),
	},
	slices.Repeat([]randomOp{ // these have the most ways to go wrong
		reductionOp("Sum", gorgonia.Sum, total), reductionOp("Max", gorgonia.Max, slices.Max),
		reductionOp("Mean", gorgonia.Mean, func(values []float64) float64 { return total(values) / float64(len(values)) }),
		{"SoftMax", (*randomGraph).softMax}, {"Mul", (*randomGraph).mul}, {"Mul by a vector", (*randomGraph).mulByVector},
		{"BatchedMatMul", (*randomGraph).batchedMatMul}, {"Reshape", (*randomGraph).reshape},
		{"Transpose", (*randomGraph).transpose}, {"Slice", (*randomGraph).slice}, {"Concat", (*randomGraph).concat},
	}, 4),
)

func (g *randomGraph) softMax() {
	x := g.operand(1, 4)
	axis := g.IntN(len(x.shape))
	discardIf(slices.Contains(g.ops, "SoftMax"), "Gorgonia may take a SoftMax and its logarithm for one node")
	if g.IntN(2) == 0 {
		g.add(gorgonia.SoftMax(x.node, axis))(func(in ...plain) plain { return in[0].softMax(axis) }, x)
	} else {
		g.add(gorgonia.LogSoftMax(x.node, axis))(func(in ...plain) plain { return in[0].softMax(axis).each(math.Log) }, x)
	}
}

func (g *randomGraph) mul() {
	a := g.operand(2, 2)
	b := g.shaped(a.shape[1], g.side())
	if g.IntN(2) == 0 {
		a, b = g.shaped(g.side(), a.shape[0]), a
	}
	g.add(gorgonia.Mul(a.node, b.node))(func(in ...plain) plain { return in[0].times(in[1]) }, a, b)
}

func (g *randomGraph) mulByVector() {
	a := g.operand(1, 2)
	column := func(p plain) plain { return plain{[]int{len(p.values), 1}, p.values} }
	if b := g.shaped(a.shape[len(a.shape)-1]); len(a.shape) == 1 {
		g.add(gorgonia.Mul(a.node, b.node))(func(in ...plain) plain { return column(in[0]).transposed(true).times(column(in[1])).without(0, 1) }, a, b)
	} else {
		g.add(gorgonia.Mul(a.node, b.node))(func(in ...plain) plain { return in[0].times(column(in[1])).without(1) }, a, b)
	}
}

func (g *randomGraph) batchedMatMul() {
	a, flipA, flipB := g.operand(3, 4), g.IntN(2) == 0, g.IntN(2) == 0
	last, left := len(a.shape)-1, a.transposed(flipA).shape
	right := tabulate(append(slices.Clone(left[:last-1]), left[last], g.side()), func([]int) float64 { return 0 })
	b := g.shaped(right.transposed(flipB).shape...)
	g.add(gorgonia.BatchedMatMul(a.node, b.node, flipA, flipB))(func(in ...plain) plain {
		return in[0].transposed(flipA).times(in[1].transposed(flipB))
	}, a, b)
}

func (g *randomGraph) reshape() {
	x := g.operand(1, 4)
	shape, rest := slices.Repeat([]int{1}, 1+g.IntN(4)), len(x.values)
	for factor := 2; rest > 1; factor++ {
		for ; rest%factor == 0; rest /= factor {
			shape[g.IntN(len(shape))] *= factor
		}
	}
	g.add(gorgonia.Reshape(x.node, slices.Clone(shape)))(func(in ...plain) plain { return plain{shape, in[0].values} }, x)
}

func (g *randomGraph) transpose() {
	x := g.operand(2, 4)
	order := g.Perm(len(x.shape))
	g.add(gorgonia.Transpose(x.node, slices.Clone(order)...))(func(in ...plain) plain { return in[0].permuted(order...) }, x)
}

func (g *randomGraph) slice() {
	x := g.operand(1, 4)
	axis := g.IntN(len(x.shape))
	start, step := g.IntN(x.shape[axis]), 1+g.IntN(2)
	count := 1 + g.IntN(max((x.shape[axis]-start)/step, 1))
	step = min(step, count) // or Gorgonia panics
	ranges, shape := make([]tensor.Slice, axis+1), slices.Clone(x.shape)
	ranges[axis], shape[axis] = gorgonia.S(start, min(start+count*step, x.shape[axis]), step), count
	g.add(gorgonia.Slice(x.node, ranges...))(func(in ...plain) plain {
		part := tabulate(shape, func(index []int) float64 {
			index[axis] = start + index[axis]*step
			return in[0].at(index...)
		})
		if count == 1 {
			return part.without(axis)
		}
		return part
	}, x)
}

func (g *randomGraph) concat() {
	a := g.operand(1, 4)
	axis, shape := g.IntN(len(a.shape)), slices.Clone(a.shape)
	shape[axis] = g.side()
	b, joined := g.shaped(shape...), slices.Clone(shape)
	joined[axis] += 2 * a.shape[axis]
	g.add(gorgonia.Concat(axis, a.node, b.node, a.node))(func(in ...plain) plain {
		return tabulate(joined, func(index []int) float64 {
			for _, part := range []plain{in[0], in[1]} {
				if index[axis] < part.shape[axis] {
					return part.at(index...)
				}
				index[axis] -= part.shape[axis]
			}
			return in[0].at(index...)
		})
	}, a, b)
}

// randomGraph returns the graph of a seed, differentiated by every variable that has a gradient,
// or else why it was discarded. The seed also decides the last op, so that each gets its turn.
func (e *env) randomGraph(seed int, format quant.Format) (g *randomGraph, reason discarded) {
	defer func() {
		cause := recover()
		if reason, _ = cause.(discarded); reason != "" {
			g = nil
		} else if cause != nil {
			panic(cause)
		}
	}()
	g = &randomGraph{graph: e.graph(), Rand: rand.New(rand.NewPCG(uint64(seed), 13)), format: format}
	for left := 2 + g.IntN(6); left >= 0; left-- {
		op := randomOps[g.IntN(len(randomOps))]
		if left == 0 {
			op = randomOps[seed%len(randomOps)]
		}
		op.add(g)
		g.ops = append(g.ops, op.name)
	}
	for _, end := range slices.DeleteFunc(slices.Clone(g.terms), func(t *term) bool { return t.read }) {
		weighed := g.binary(gorgonia.HadamardProd, multiplied, end, g.constant(end.shape...))
		sum := g.add(gorgonia.Sum(weighed.node))(func(in ...plain) plain { return plain{values: []float64{total(in[0].values)}} }, weighed)
		if g.loss != nil {
			sum = g.binary(gorgonia.Add, plus, g.loss, sum)
		}
		g.loss = sum
	}
	var wrt gorgonia.Nodes
	g.variables = slices.DeleteFunc(g.variables, func(x *term) bool { return !g.loss.varies(x) })
	for _, x := range g.variables {
		wrt = append(wrt, x.node)
	}
	_, err := gorgonia.Grad(g.loss.node, wrt...)
	discardIf(err != nil, "Gorgonia cannot differentiate it")
	return g, ""
}

// varies reports whether a gradient can reach x from t.
func (t *term) varies(x *term) bool {
	return t == x || !t.mask && slices.ContainsFunc(t.inputs, func(input *term) bool { return input.varies(x) })
}

// slope returns the central difference of the loss along a direction of one variable.
func (g *randomGraph) slope(x *term, direction []float64) float64 {
	const step = 1e-6
	original, losses := x.values, [3]float64{}
	for i, by := range []float64{step, -step, 0} {
		x.values = plain{x.shape, original}.with(plain{x.shape, direction}, func(v, d float64) float64 { return v + by*d }).values
		for _, t := range g.terms {
			t.update()
		}
		losses[i] = g.loss.values[0]
	}
	return (losses[0] - losses[1]) / (2 * step)
}
