package nn_test

import (
	"cmp"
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
