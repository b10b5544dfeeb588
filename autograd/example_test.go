package autograd_test

import (
	"fmt"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A product in FP8 and its gradient, on a device. E4M3 has no 17 at the scale
// that 448 sets, so the layer sees 16.
func ExampleNewVM() {
	device := must(autograd.Open("cpu")) // or "auto", for a GPU where there is one
	defer device.Close()
	weight := must(autograd.NewParam(device, "weight", tensor.New(tensor.WithShape(1, 2), tensor.WithBacking([]float32{0, 448}))))

	g := gorgonia.NewGraph()
	x := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithName("x"), gorgonia.WithValue(tensor.New(tensor.WithShape(1, 2), tensor.WithBacking([]float32{448, 17}))))
	dy := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithName("dy"), gorgonia.WithShape(1, 1), gorgonia.WithInit(gorgonia.Ones()))
	y := must(autograd.Linear(x, weight.Node(g), autograd.LinearOptions{Recipe: must(recipe.Named("fp8"))}))
	must(gorgonia.Backpropagate(gorgonia.Nodes{y}, gorgonia.Nodes{dy}, autograd.Nodes(g, weight)))

	vm := must(autograd.NewVM(g, autograd.VMOptions{}))
	defer vm.Close()
	if err := vm.RunAll(); err != nil {
		panic(err)
	}
	fmt.Printf("y = %.0f\n", y.Value().Data())
	fmt.Printf("dW = %.0f\n", must(weight.Grad()).Data())
	// Output:
	// y = [7168]
	// dW = [448 16]
}

// One outlier sets the scale of a whole FP8 tensor, and the other values vanish.
func ExampleTelemetry() {
	g := gorgonia.NewGraph()
	x := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithName("x"), gorgonia.WithValue(tensor.New(tensor.WithShape(1, 4), tensor.WithBacking([]float32{1, 2, 1e6, -1}))))
	weight := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithName("weight"), gorgonia.WithShape(3, 4), gorgonia.WithInit(gorgonia.Ones()))
	must(autograd.Linear(x, weight, autograd.LinearOptions{Name: "up", Recipe: must(recipe.Named("fp8"))}))

	vm := must(autograd.NewVM(g, autograd.VMOptions{Telemetry: autograd.Telemetry{Report: func(stats []autograd.CastStats) {
		for _, s := range stats {
			fmt.Printf("%s %s: amax %g, %.0f%% flushed\n", s.Layer, s.Tensor, s.Amax, 100*s.Flushed)
		}
	}}}))
	defer vm.Close()
	if err := vm.RunAll(); err != nil {
		panic(err)
	}
	// Output:
	// up input: amax 1e+06, 75% flushed
	// up weight: amax 1, 0% flushed
}

// The sum stays in E4M3 on its device. Around 100 its values are 8 apart.
func ExampleQuantized_Add() {
	upload := func(values ...float32) *autograd.Value {
		return must(autograd.Upload(nil, tensor.New(tensor.WithBacking(values)), quant.FP32))
	}
	first, second := upload(1, 2), upload(0.5, 100)
	defer first.Free()
	defer second.Free()
	sum := must(autograd.Quantize(first, must(recipe.Scheme("e4m3-pow2"))))
	defer sum.Free()
	if err := sum.Add(second); err != nil {
		panic(err)
	}
	fmt.Println(must(sum.Download()).Dequantize())
	// Output: [1.5 104]
}

// A function of your own gets its gradient, on either machine.
func ExampleMap() {
	softSign := func(x autograd.Expr) autograd.Expr { return x.Div(x.Abs().Add(autograd.Const(1))) }

	g := gorgonia.NewGraph()
	x := gorgonia.NewVector(g, tensor.Float32, gorgonia.WithName("x"), gorgonia.WithValue(tensor.New(tensor.WithBacking([]float32{-1, 0, 3}))))
	y := must(autograd.Map("soft sign", softSign, x))
	must(gorgonia.Grad(must(gorgonia.Sum(y)), x))

	vm := must(autograd.NewVM(g, autograd.VMOptions{Keep: gorgonia.Nodes{y}}))
	defer vm.Close()
	if err := vm.RunAll(); err != nil {
		panic(err)
	}
	fmt.Println(y.Value().Data(), must(x.Grad()).Data())
	// Output: [-0.5 0 0.75] [0.25 1 0.0625]
}
