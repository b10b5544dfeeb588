// Command profile times each kernel of a training step on a GPU, and sets it
// beside its floor: the time that its bytes or its arithmetic take at the card's
// best rates. It is for Octocoral's developers, and reaches into the library.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/octocoral-ml/octocoral/cuda"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/data"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/trainer"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/recipe"
)

type flags struct {
	Model     string   `arg:"" help:"A size of examples/gpt."`
	Batch     int      `arg:"" help:"Rows in a batch."`
	Recipes   []string `arg:"" help:"Recipes to profile, one after another."`
	Lines     int      `default:"40" help:"Lines of the table, the slowest first."`
	Tune      bool     `help:"Print lines for cuBLASLt's tuned table instead."`
	Recompute bool     `help:"Recompute the blocks in the backward pass."`
	Solver    string   `default:"adamw" enum:"adamw,muon" help:"adamw or muon."`
	ceilings
}

func main() {
	var f flags
	parser := kong.Parse(&f)
	parser.FatalIfErrorf(f.run())
}

func (f flags) run() error {
	source, err := model.Find(context.Background(), f.Model, model.FindOptions{})
	if err != nil {
		return err
	}
	gpu, err := cuda.Open(0)
	if err != nil {
		return err
	}
	for _, text := range f.Recipes {
		if err == nil {
			err = f.profile(source, text, &watcher{Engine: backend.EngineOf(gpu)})
		}
	}
	return errors.Join(err, gpu.Close())
}

func (f flags) profile(source model.Source, text string, engine *watcher) error {
	const warmup, steps, rows = 4, 12, 1024
	plan, err := recipe.Parse(text)
	if err != nil {
		return err
	}
	settings := trainer.Settings{Plan: plan, Solver: trainer.Solver(f.Solver), Steps: warmup + steps, Batch: f.Batch, Accumulate: 1, Rate: 1e-4, WeightDecay: 0.1, Clip: 1, Recompute: f.Recompute}
	if plan.Optimizer() != "" {
		if settings.Level, err = optim.ParseLevel(plan.Optimizer()); err != nil {
			return err
		}
	}
	device := backend.NewDevice(engine)
	defer device.Close()
	m, err := source.Build(model.BuildOptions{Device: device})
	if err != nil {
		return err
	}
	t, err := trainer.New(m, data.Cut(data.Random(rows*(source.Config.Context+1), source.Config.Vocabulary, 0), source.Config.Context), settings)
	if err != nil {
		return err
	}
	var took []time.Duration
	for range warmup + steps {
		step, err := t.Step()
		if err != nil {
			return err
		} else if step.Skipped() {
			return fmt.Errorf("step %d met a NaN or an Inf, so its time would mislead", step.Number)
		}
		took = append(took, step.Took)
	}
	// The trainer is left open, as closing it would download weights that nobody wants.
	defer engine.closePrograms()
	if f.Tune {
		lines, err := engine.step.Tune()
		fmt.Println(strings.Join(lines, "\n"))
		return err
	}
	alone, err := engine.replayTime(steps)
	if err != nil {
		return err
	}
	fmt.Printf("%s under %s on %s: %v a step (%v without the host), peak %.2f GiB\n", source.Name, plan, device.Model(),
		slices.Sorted(slices.Values(took[warmup:]))[steps/2].Round(time.Microsecond), alone.Round(time.Microsecond),
		float64(device.Memory().Peak)/(1<<30))
	times, err := engine.step.Profile()
	if err != nil {
		return err
	}
	return f.writeTable(os.Stdout, engine.kernels, times, f.Lines)
}

type profiler interface {
	backend.Program
	Profile() ([]time.Duration, error)
	Tune() ([]string, error)
}

// watcher is an engine that remembers the program that ends a step.
type watcher struct {
	backend.Engine
	programs []backend.Program
	step     profiler
	kernels  []backend.Kernel
	control  backend.Tensor
}

func (w *watcher) Compile(kernels []backend.Kernel, options backend.Options) (backend.Program, error) {
	program, err := w.Engine.Compile(kernels, options)
	if err != nil {
		return nil, err
	}
	w.programs = append(w.programs, program)
	if slices.ContainsFunc(kernels, func(k backend.Kernel) bool { _, ok := k.(*backend.AdamW); return ok }) {
		w.step, w.kernels, w.control = program.(profiler), kernels, options.Control
	}
	return program, nil
}

// replayTime returns the mean time of steps that are queued back to back.
func (w *watcher) replayTime(steps int) (time.Duration, error) {
	start := time.Now()
	for range steps {
		if err := w.step.Run(); err != nil {
			return 0, err
		}
	}
	err := w.Read(make([]byte, w.control.Size()), w.control)
	return time.Since(start) / time.Duration(steps), err
}

func (w *watcher) closePrograms() {
	for _, program := range w.programs {
		program.Close()
	}
}

// Close leaves the GPU open for the next recipe.
func (*watcher) Close() error { return nil }
