package classifier

import (
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

const features, hidden, classes = 32, 64, 8

// model adds to x's graph what maps x (batch, features) to logits (batch, classes).
type model func(x *gorgonia.Node, device *autograd.Device) (logits *gorgonia.Node, weights gorgonia.Nodes)

// stock is the classifier with nothing but Gorgonia.
func stock(x *gorgonia.Node, _ *autograd.Device) (*gorgonia.Node, gorgonia.Nodes) {
	g := x.Graph()
	first, second := matrix(g, "first", features, hidden), matrix(g, "second", hidden, hidden)
	head := matrix(g, "head", hidden, classes)
	h := must(gorgonia.Mul(x, first))
	h = must(gorgonia.Rectify(h))
	h = must(gorgonia.Mul(h, second))
	h = must(gorgonia.Rectify(h))
	weights := gorgonia.Nodes{first, second}
	return must(gorgonia.Mul(h, head)), append(weights, head)
}

// swapped is stock with two FP8 layers, on the CPU or a GPU. Five lines differ.
func swapped(x *gorgonia.Node, device *autograd.Device) (*gorgonia.Node, gorgonia.Nodes) {
	g := x.Graph()
	fp8 := nn.Options{Device: device, Recipe: must(recipe.Named("fp8")), Init: initial}                          // 1
	first, second := must(nn.NewLinear(features, hidden, fp8)), must(nn.NewLayerNormLinear(hidden, hidden, fp8)) // 2
	head := matrix(g, "head", hidden, classes)
	h := must(first.Forward(x)) // 3
	h = must(gorgonia.Rectify(h))
	h = must(second.Forward(h)) // 4
	h = must(gorgonia.Rectify(h))
	weights := autograd.Nodes(g, slices.Concat(first.Params(), second.Params())...) // 5
	return must(gorgonia.Mul(h, head)), append(weights, head)
}

// deep has two residual FP8 blocks between stock products. Each of our ops sends its
// result to the host, unless the section is resident: then only its two ends cross.
func deep(resident bool) model {
	return func(x *gorgonia.Node, device *autograd.Device) (*gorgonia.Node, gorgonia.Nodes) {
		g := x.Graph()
		first, head := matrix(g, "first", features, hidden), matrix(g, "head", hidden, classes)
		weights := gorgonia.Nodes{first, head}
		h := must(gorgonia.Mul(x, first))
		if resident {
			h = must(autograd.ToDevice(h, device, quant.FP32))
		}
		for _, name := range []string{"block1", "block2"} {
			block := must(nn.NewLayerNormMLP(hidden, 4*hidden, nn.Options{Name: name, Device: device, Recipe: must(recipe.Named("fp8")), Init: initial}))
			h = must(gorgonia.Add(h, must(block.Forward(h))))
			weights = append(weights, autograd.Nodes(g, block.Params()...)...)
		}
		if resident {
			h = must(autograd.ToHost(h))
		}
		return must(gorgonia.Mul(h, head)), weights
	}
}

// initial seeds every weight, so that runs repeat.
var initial = nn.Normal(0.1, 1)

// matrix is a stock variable.
func matrix(g *gorgonia.ExprGraph, name string, rows, cols int) *gorgonia.Node {
	values := make([]float32, rows*cols)
	initial(name, values)
	return gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithName(name), gorgonia.WithValue(dense(values, cols)))
}

func dense(values []float32, cols int) *tensor.Dense {
	return tensor.New(tensor.WithShape(len(values)/cols, cols), tensor.WithBacking(values))
}

// must is gorgonia.Must for any type. Building these graphs fails only by a mistake
// in this package: what a device can get wrong shows when they run.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
