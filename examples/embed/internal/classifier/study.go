package classifier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/study"
)

// Study asks what each recipe does to this classifier's loss. The caller chooses the recipes,
// the seeds, the steps and the folder; the rest of the options describe the model.
func Study(ctx context.Context, options study.Options) (*study.Report, error) {
	options.Layers = []string{"first", "second"}
	options.Settings = map[string]string{"the hidden width": fmt.Sprint(hidden), "the batch": fmt.Sprint(batch)}
	options.About.Title = fmt.Sprintf("A classifier of %d features, %d hidden units and %d classes", features, hidden, classes)
	options.About.Entropy = math.Log(classes)
	options.Start = func(job study.Job) (study.Trainer, error) { return start(job, options.Steps) }
	return study.Compare(ctx, options)
}

// subject is the model of one run, with a machine that trains it and one that only measures its loss.
type subject struct {
	first, second, head  *nn.Linear
	training, validation *lossMachine
}

func start(job study.Job, steps int) (study.Trainer, error) {
	layer := func(name string, in, out int) *nn.Linear {
		return must(nn.NewLinear(in, out, nn.Options{Name: name, Device: job.Device, Init: nn.Normal(0.1, job.Seed)}))
	}
	s := &subject{first: layer("first", features, hidden), second: layer("second", hidden, hidden), head: layer("head", hidden, classes)}
	runRate := cmp.Or(job.Plan.Rate(), rate)
	solver, err := optim.NewAdamW(optim.AdamWOptions{Rate: runRate, Schedule: optim.WarmupCosine(0, steps, 0.1), Seed: job.Seed})
	if err == nil && job.Checkpoint != nil {
		err = solver.Restore(job.Checkpoint, s.params())
	}
	data := newClouds()
	return study.Trainer{
		Rate: runRate, Solver: "adamw", Optimizer: "fp32",
		Compile: func(step int) (err error) {
			s.first.Recipe, s.second.Recipe = job.Plan.For("first", step, steps), job.Plan.For("second", step, steps)
			if err = s.closeMachines(); err == nil {
				s.training, err = s.newMachine(autograd.VMOptions{Solver: solver, Telemetry: job.Telemetry})
			}
			if err == nil {
				s.validation, err = s.newMachine(autograd.VMOptions{})
			}
			return err
		},
		// Runs pair up, and can go on from a checkpoint, because a batch depends on the seed and the step alone.
		Step: func(step int) (study.Step, error) {
			loss, err := s.training.run(data.at(job.Seed, uint64(step)))
			return study.Step{Loss: loss, Rate: solver.Stats().Rate, GradNorm: solver.Stats().GradNorm}, err
		},
		Validate: func(context.Context) (mean float64, err error) {
			const batches = 8
			for i := uint64(0); i < batches && err == nil; i++ {
				var loss float64
				loss, err = s.validation.run(data.at(0, math.MaxUint64-i)) // no step has these numbers
				mean += loss / batches
			}
			return mean, err
		},
		Snapshot: func() ([]checkpoint.Tensor, map[string]string, error) { return solver.Snapshot(s.params()) },
		Close:    func() error { return errors.Join(s.closeMachines(), solver.Close()) },
	}, err
}

func (s *subject) params() []*autograd.Param {
	return slices.Concat(s.first.Params(), s.second.Params(), s.head.Params())
}

type lossMachine struct {
	*autograd.VM
	x, targets, loss *gorgonia.Node
}

func (s *subject) newMachine(options autograd.VMOptions) (*lossMachine, error) {
	g := gorgonia.NewGraph()
	x := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithName("x"), gorgonia.WithShape(batch, features))
	targets := gorgonia.NewVector(g, tensor.Int32, gorgonia.WithName("targets"), gorgonia.WithShape(batch))
	h := must(gorgonia.Rectify(must(s.first.Forward(x))))
	h = must(gorgonia.Rectify(must(s.second.Forward(h))))
	loss := must(autograd.CrossEntropy(must(s.head.Forward(h)), targets, autograd.CrossEntropyOptions{}))
	if options.Solver != nil {
		must(gorgonia.Grad(loss, autograd.Nodes(g, s.params()...)...))
	}
	vm, err := autograd.NewVM(g, options)
	if err != nil {
		return nil, err
	}
	return &lossMachine{vm, x, targets, loss}, nil
}

func (m *lossMachine) run(points []float32, targets []int32) (float64, error) {
	err := cmp.Or(gorgonia.Let(m.x, dense(points, features)), gorgonia.Let(m.targets, tensor.New(tensor.WithBacking(targets))))
	if err == nil {
		err = m.RunAll()
	}
	if err != nil {
		return math.NaN(), err
	}
	return float64(m.loss.Value().Data().(float32)), nil
}

func (s *subject) closeMachines() (err error) {
	for _, m := range []*lossMachine{s.training, s.validation} {
		if m != nil {
			err = errors.Join(err, m.Close())
		}
	}
	s.training, s.validation = nil, nil
	return err
}
