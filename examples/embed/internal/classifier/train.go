package classifier

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/optim"
)

const batch, rate = 512, 0.01

// The machines: Gorgonia's TapeMachine, and autograd.VM.
const tape, ours = "tape", "ours"

// Result is one model's last batch.
type Result struct {
	Loss, Accuracy float64
	// Step is the mean time of a step, without the first, which compiles kernels.
	Step time.Duration
}

// Compare trains each model on the same batches, and writes a line for each.
func Compare(ctx context.Context, out io.Writer, device *autograd.Device, steps int) (results []Result, err error) {
	if steps < 2 {
		return nil, fmt.Errorf("%d steps cannot be timed: give at least 2", steps)
	}
	adam := func() gorgonia.Solver { return gorgonia.NewAdamSolver(gorgonia.WithLearnRate(rate)) }
	adamW := func() gorgonia.Solver { return must(optim.NewAdamW(optim.AdamWOptions{Rate: rate, WeightDecay: 0.01})) }
	fmt.Fprintf(out, "%d steps of %d points; FP8 layers, and all of our machine's work, on %s (%s)\n\n", steps, batch, device.Name(), device.Model())
	fmt.Fprintf(out, "%-34s %-7s %-10s %6s %9s %8s\n", "model", "machine", "solver", "loss", "accuracy", "ms/step")
	for _, run := range []struct {
		modelName, machine, solverName string
		model                          model
		solver                         gorgonia.Solver
	}{
		{"stock layers", tape, "stock Adam", stock, adam()},
		{"FP8 layers swapped in", tape, "stock Adam", swapped, adam()},
		{"stock layers", tape, "our AdamW", stock, adamW()},
		{"FP8 blocks, each op by the host", tape, "our AdamW", deep(false), adamW()},
		{"FP8 blocks, resident on the device", tape, "our AdamW", deep(true), adamW()},
		{"stock layers", ours, "our AdamW", stock, adamW()},
		{"FP8 layers swapped in", ours, "our AdamW", swapped, adamW()},
		{"FP8 blocks", ours, "our AdamW", deep(false), adamW()},
	} {
		r, err := train(ctx, run.model, run.machine, run.solver, device, steps)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", run.modelName, err)
		}
		fmt.Fprintf(out, "%-34s %-7s %-10s %6.3f %8.1f%% %8.2f\n", run.modelName, run.machine, run.solverName, r.Loss, 100*r.Accuracy, 1000*r.Step.Seconds())
		results = append(results, r)
	}
	return results, nil
}

// train is plain Gorgonia, and the same for every model, machine and solver.
func train(ctx context.Context, build model, kind string, solver gorgonia.Solver, device *autograd.Device, steps int) (result Result, err error) {
	g := gorgonia.NewGraph()
	x := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithName("x"), gorgonia.WithShape(batch, features))
	y := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithName("y"), gorgonia.WithShape(batch, classes))
	logits, weights := build(x, device)
	var predicted gorgonia.Value
	gorgonia.Read(logits, &predicted)
	chances := must(gorgonia.Sum(must(gorgonia.HadamardProd(must(gorgonia.SoftMax(logits)), y)), 1))
	loss := must(gorgonia.Neg(must(gorgonia.Mean(must(gorgonia.Log(chances))))))
	must(gorgonia.Grad(loss, weights...))

	var machine gorgonia.VM
	if kind == tape {
		machine = gorgonia.NewTapeMachine(g)
	} else if machine, err = autograd.NewVM(g, autograd.VMOptions{Solver: solver, Device: device}); err != nil {
		return result, err
	}
	defer machine.Close()
	data := newClouds()
	for step := range steps {
		points, labels := data.batch(batch)
		if err := cmp.Or(ctx.Err(), gorgonia.Let(x, dense(points, features)), gorgonia.Let(y, dense(labels, classes))); err != nil {
			return result, err
		}
		start := time.Now()
		machine.Reset()
		if err = machine.RunAll(); err == nil && kind == tape { // ours steps the solver itself
			err = solver.Step(gorgonia.NodesToValueGrads(weights))
		}
		if err != nil {
			return result, err
		}
		if step > 0 {
			result.Step += time.Since(start) / time.Duration(steps-1)
		}
		result.Loss, result.Accuracy = float64(loss.Value().Data().(float32)), accuracy(predicted.Data().([]float32), labels)
	}
	return result, nil
}
