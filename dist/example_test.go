package dist_test

import (
	"context"
	"fmt"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/dist"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/optim"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// The same program trains alone, or as each rank of mpirun -n 4. Every rank learns
// to repeat a token of its own.
func Example() {
	group := must(dist.Join(context.Background(), dist.Options{Device: "cpu"}))
	defer group.Close()
	table := must(nn.NewEmbedding(16, 8, nn.Options{Device: group.Device(), Init: nn.Normal(0.1, 1)}))

	g := gorgonia.NewGraph()
	share := tensor.New(tensor.WithShape(1, 1), tensor.WithBacking([]int32{int32(group.Rank())}))
	ids := gorgonia.NewMatrix(g, tensor.Int32, gorgonia.WithName("ids"), gorgonia.WithValue(share))
	loss := must(table.Loss(must(table.Forward(ids)), ids))
	must(gorgonia.Grad(loss, autograd.Nodes(g, table.Params()...)...))

	solver := must(optim.NewAdamW(optim.AdamWOptions{Rate: 0.1, Level: optim.O2})) // gradients travel in FP8
	defer solver.Close()
	vm := must(autograd.NewVM(g, autograd.VMOptions{Solver: solver, Ranks: group}))
	defer vm.Close()
	for range 50 {
		must(0, vm.RunAll())
	}
	mean := []float64{float64(loss.Value().Data().(float32)) / float64(group.Size())}
	must(0, group.Sum(mean))
	if group.Rank() == 0 {
		fmt.Printf("loss %.2f\n", mean[0])
	}
	// Output: loss 0.00
}
