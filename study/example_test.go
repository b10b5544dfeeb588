package study_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/study"
)

// A layer learns to give back its input, which FP4 has rounded. examples/embed has a fuller
// Trainer, with held-out data and checkpoints.
func ExampleCompare() {
	const steps, rows, width = 100, 64, 16
	start := func(job study.Job) (study.Trainer, error) {
		layer := must(nn.NewLinear(width, width, nn.Options{Device: job.Device, Recipe: job.Plan.For("", 0, steps), Init: nn.Normal(0.1, job.Seed)}))
		g, values := gorgonia.NewGraph(), make([]float32, rows*width)
		nn.Normal(1, job.Seed)("x", values)
		x := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithValue(tensor.New(tensor.WithShape(rows, width), tensor.WithBacking(values))))
		loss := must(gorgonia.Mean(must(gorgonia.Square(must(gorgonia.Sub(must(layer.Forward(x)), x))))))
		must(gorgonia.Grad(loss, autograd.Nodes(g, layer.Params()...)...))
		solver := must(optim.NewAdamW(optim.AdamWOptions{Rate: 0.03}))
		machine := must(autograd.NewVM(g, autograd.VMOptions{Solver: solver}))

		var latest float64
		return study.Trainer{
			Step: func(int) (study.Step, error) {
				if err := machine.RunAll(); err != nil {
					return study.Step{}, err
				}
				latest = float64(loss.Value().Data().(float32))
				return study.Step{Loss: latest}, nil
			},
			Validate: func(context.Context) (float64, error) { return latest, nil },
			Close:    func() error { return errors.Join(machine.Close(), solver.Close()) },
		}, nil
	}
	report, err := study.Compare(context.Background(), study.Options{Start: start, Steps: steps, Recipes: []string{"bf16", "fp4"}, Seeds: 8, Device: "cpu"})
	if err != nil {
		log.Fatal(err)
	}
	for _, s := range report.Summary {
		fmt.Println(s.Recipe, s.Verdict)
	}
	fmt.Println(report.Warnings[0].Kind)
	// Output:
	// bf16 baseline
	// fp4 worse
	// too_short
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
