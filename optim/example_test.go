package optim_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/recipe"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A tiny language model learns to count, with six bytes of state for each parameter.
func ExampleAdamW() {
	device := must(autograd.Open("cpu"))
	defer device.Close()
	options := nn.Options{Device: device, Recipe: must(recipe.Named("fp8")), Init: nn.Normal(0.1, 1)}
	embedding, mlp := must(nn.NewEmbedding(4, 16, options)), must(nn.NewLayerNormMLP(16, 32, options))

	g := gorgonia.NewGraph()
	tokens := func(name string, ids ...int32) *gorgonia.Node {
		return gorgonia.NewVector(g, tensor.Int32, gorgonia.WithName(name), gorgonia.WithValue(tensor.New(tensor.WithBacking(ids))))
	}
	x := must(mlp.Forward(must(embedding.Forward(tokens("ids", 0, 1, 2, 3)))))
	loss := must(embedding.Loss(x, tokens("targets", 1, 2, 3, 0)))
	must(gorgonia.Grad(loss, autograd.Nodes(g, append(embedding.Params(), mlp.Params()...)...)...))

	solver := must(optim.NewAdamW(optim.AdamWOptions{
		Rate: 0.02, Schedule: optim.WarmupCosine(5, 50, 0.1), WeightDecay: 0.1, Clip: 1, Level: optim.O2,
		// Biases and gains do not decay.
		Groups: []optim.Group{{Match: func(_ string, shape []int) bool { return len(shape) == 1 }}},
	}))
	defer solver.Close()
	vm := must(autograd.NewVM(g, autograd.VMOptions{Solver: solver}))
	defer vm.Close()
	for range 50 {
		if err := vm.RunAll(); err != nil {
			panic(err)
		}
	}
	memory := device.Memory()
	fmt.Println(solver.Stats().Steps, "steps; learned:", loss.Value().Data().(float32) < 0.01)
	fmt.Println("bytes for 1168 parameters:", memory.Weights+memory.Gradients+memory.Moments)
	// Output:
	// 50 steps; learned: true
	// bytes for 1168 parameters: 7008
}

// A new model and a new solver take over from saved ones.
func ExampleAdamW_Snapshot() {
	folder := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(folder)
	path := filepath.Join(folder, "state.safetensors")
	start := func(seed uint64) ([]*autograd.Param, *optim.AdamW) {
		return must(nn.NewLinear(2, 1, nn.Options{Init: nn.Normal(1, seed)})).Params(), must(optim.NewAdamW(optim.AdamWOptions{}))
	}

	saved, solver := start(1)
	tensors, metadata, err := solver.Snapshot(saved)
	if err == nil {
		err = checkpoint.Write(path, tensors, metadata)
	}
	if err != nil {
		panic(err)
	}

	resumed, solver := start(2)
	file := must(checkpoint.Open(path))
	defer file.Close()
	if err := solver.Restore(file, resumed); err != nil {
		panic(err)
	}
	fmt.Println(file.Names(), slices.Equal(must(saved[0].Read()), must(resumed[0].Read())))
	// Output: [linear.bias linear.weight] true
}

// Muon trains the hidden matrix, and leaves the head and the biases to AdamW.
func ExampleMuon() {
	layer := func(name string, in, out int) *nn.Linear {
		return must(nn.NewLinear(in, out, nn.Options{Name: name, Init: nn.Normal(0.3, 1)}))
	}
	hidden, head := layer("hidden", 2, 8), layer("head", 8, 1)

	g := gorgonia.NewGraph()
	matrix := func(name string, values ...float32) *gorgonia.Node {
		return gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithName(name), gorgonia.WithValue(tensor.New(tensor.WithShape(4, len(values)/4), tensor.WithBacking(values))))
	}
	y := must(head.Forward(must(gorgonia.Tanh(must(hidden.Forward(matrix("x", 0, 0, 0, 1, 1, 0, 1, 1)))))))
	loss := must(gorgonia.Mean(must(gorgonia.Square(must(gorgonia.Sub(y, matrix("xor", 0, 1, 1, 0)))))))
	must(gorgonia.Grad(loss, autograd.Nodes(g, append(hidden.Params(), head.Params()...)...)...))

	solver := must(optim.NewMuon(optim.MuonOptions{
		AdamWOptions: optim.AdamWOptions{Rate: 0.05, Schedule: optim.WarmupCosine(0, 200, 0)},
		Match:        func(name string, _ []int) bool { return name == "hidden.weight" },
	}))
	defer solver.Close()
	vm := must(autograd.NewVM(g, autograd.VMOptions{Solver: solver}))
	defer vm.Close()
	for range 200 {
		if err := vm.RunAll(); err != nil {
			panic(err)
		}
	}
	fmt.Println("learned:", loss.Value().Data().(float32) < 0.001)
	// Output: learned: true
}
