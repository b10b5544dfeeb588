package nn_test

import (
	"cmp"
	"context"
	"fmt"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/recipe"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// An FP8 layer learns beside stock ops, under the stock machine and a stock solver.
func ExampleLayerNormMLP() {
	mlp := must(nn.NewLayerNormMLP(4, 32, nn.Options{Name: "mlp", Recipe: must(recipe.Named("fp8")), Init: nn.Normal(0.1, 1)}))

	g := gorgonia.NewGraph()
	batch := tensor.New(tensor.WithShape(2, 4), tensor.WithBacking([]float32{1, 0, -1, 0, 0, 2, 0, -2}))
	x := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithName("x"), gorgonia.WithValue(batch))
	miss := must(gorgonia.Sub(must(mlp.Forward(x)), x))
	loss := must(gorgonia.Mean(must(gorgonia.Square(miss))))
	params := autograd.Nodes(g, mlp.Params()...)
	must(gorgonia.Grad(loss, params...))

	machine, solver := gorgonia.NewTapeMachine(g), gorgonia.NewAdamSolver(gorgonia.WithLearnRate(0.01))
	defer machine.Close()
	for range 100 {
		machine.Reset()
		if err := cmp.Or(machine.RunAll(), solver.Step(gorgonia.NodesToValueGrads(params))); err != nil {
			panic(err)
		}
	}
	fmt.Println(mlp.Up.Linear.Weight.Name(), mlp.Up.Linear.Weight.Shape())
	fmt.Println("learned:", loss.Value().Data().(float32) < 0.01)
	// Output:
	// mlp.up.weight (32, 4)
	// learned: true
}

// A frozen layer keeps its weight in four bits, and takes batches of any size.
func ExampleLinear_Freeze() {
	device := must(autograd.Open("cpu"))
	defer device.Close()
	linear := must(nn.NewLinear(64, 32, nn.Options{Device: device, Recipe: must(recipe.Named("nvfp4"))}))
	frozen := must(linear.Freeze())
	defer frozen.Close()
	for _, rows := range []int{1, 7} {
		fmt.Println(must(frozen.Apply(context.Background(), tensor.Ones(tensor.Float32, rows, 64))).Shape())
	}
	fmt.Println("bytes for 2048 weights:", device.Memory().Copies)
	// Output:
	// (1, 32)
	// (7, 32)
	// bytes for 2048 weights: 1024
}
