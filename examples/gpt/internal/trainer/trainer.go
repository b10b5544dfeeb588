package trainer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/dist"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/data"
	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

// Settings decide, with the model and the rows, every bit of a run.
type Settings struct {
	Plan   recipe.Plan
	Solver Solver
	Level  optim.Level
	Seed   uint64
	// Each of the Steps takes the mean gradient of Accumulate micro-batches of Batch rows
	// on each rank of Group, if there is one.
	Group                    *dist.Group
	Steps, Batch, Accumulate int
	// The learning rate rises to Rate over Warmup steps, then falls to a tenth on a cosine.
	Rate   float64
	Warmup int
	// WeightDecay applies to matrices. Clip bounds the gradients' global norm, unless it is 0.
	WeightDecay, Clip float64
	Dropout           float64
	// Recompute saves only each block's input for backward. It changes no result.
	Recompute bool
	// Telemetry changes no result either.
	Telemetry autograd.Telemetry
}

// Trainer takes a model through the steps of one run.
type Trainer struct {
	settings   Settings
	rank, size int
	model      *model.Model
	samples    data.Rows
	solver     solver
	switches   []int
	done       int // steps, skipped ones included
	training   *machine
	compiledAt int
	evaluating *Evaluator
}

// New moves the model to its device, where it stays until Close.
func New(m *model.Model, rows data.Rows, s Settings) (*Trainer, error) {
	return Resume(m, rows, s, nil, 0)
}

// Resume is New for a run that goes on from a Snapshot, which was taken after that many steps.
func Resume(m *model.Model, rows data.Rows, s Settings, snapshot *checkpoint.File, done int) (*Trainer, error) {
	solver, err := newSolver(m.Config(), s)
	if err != nil {
		return nil, err
	}
	s.Plan = s.Plan.WithSeed(s.Seed)
	rank, size := 0, 1
	if s.Group != nil {
		rank, size = s.Group.Rank(), s.Group.Size()
	}
	t := &Trainer{
		settings: s, rank: rank, size: size, model: m, solver: solver, switches: s.Plan.Switches(s.Steps),
		samples: rows.Shuffled(s.Steps*s.Accumulate*size*s.Batch, s.Seed), evaluating: NewEvaluator(m, s.Batch),
	}
	if snapshot != nil {
		err = t.restore(snapshot, done)
	}
	if err == nil {
		// As in an unbroken run, the latest step's recipes hold until the next step begins.
		err = t.Compile(max(t.done-1, 0))
	}
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// Snapshot returns the weights and the solver's state, to be written before the next step.
func (t *Trainer) Snapshot() ([]checkpoint.Tensor, map[string]string, error) {
	return t.solver.Snapshot(t.model.Params())
}

func (t *Trainer) restore(snapshot *checkpoint.File, done int) error {
	if err := t.solver.Restore(snapshot, t.model.Params()); err != nil {
		return err
	}
	stats := t.solver.Stats()
	if t.done = stats.Steps + stats.Skipped; t.done != done || done > t.settings.Steps {
		return fmt.Errorf("the file is corrupt: it is at step %d of %d, but its solver at %d: copy it again", done, t.settings.Steps, t.done)
	}
	return nil
}

// Compile builds the training machine for the recipes of a step, from 0, unless it has just done so.
// The weights belong to the model and the moments to the solver, so both outlive any machine.
func (t *Trainer) Compile(step int) (err error) {
	if t.training != nil && t.compiledAt == step {
		return nil
	}
	t.compiledAt = step
	if err := t.closeMachines(); err != nil {
		return err
	}
	s := t.settings
	t.model.SetPrecision(func(layer string) quant.Recipe { return s.Plan.For(layer, step, s.Steps) })
	t.model.SetHeadPrecision(s.Plan.Head(t.model.Config().Vocabulary, step, s.Steps))
	options := autograd.VMOptions{Solver: t.solver, MicroBatches: s.Accumulate, Telemetry: s.Telemetry}
	if s.Group != nil {
		options.Ranks = s.Group
	}
	t.training, err = newMachine(t.model, t.samples, model.MachineOptions{
		VMOptions: options, Batch: s.Batch, Recompute: s.Recompute, Dropout: s.Dropout, Seed: s.Seed,
	})
	return err
}

// Step is what one step of training did.
type Step struct {
	// Number counts from 1.
	Number int
	// Loss is the batch's, before the update. It is NaN if the step was skipped.
	Loss           float64
	Rate, GradNorm float64
	Took           time.Duration
}

// MedianMs returns the median of one or more times, in milliseconds.
func MedianMs(times []time.Duration) float64 {
	sorted := slices.Sorted(slices.Values(times))
	return float64(sorted[(len(sorted)-1)/2]+sorted[len(sorted)/2]) / 2 / float64(time.Millisecond)
}

// Skipped reports whether the step met a NaN or an Inf, and so changed nothing.
func (s Step) Skipped() bool { return math.IsNaN(s.Loss) }

// Step runs forward, backward and the optimizer. With optim.ErrDiverged it also
// returns the step, which is the last of many that were skipped.
func (t *Trainer) Step() (Step, error) {
	if slices.Contains(t.switches, t.done) {
		if err := t.Compile(t.done); err != nil {
			return Step{}, err
		}
	}
	s, start := t.settings, time.Now()
	step := Step{Number: t.done + 1}
	// Each micro-batch weighs as its targets do, so that the step takes their mean however they are dealt.
	batches := s.Accumulate * t.size
	allTargets, err := t.samples.Targets(t.done*batches*s.Batch, batches*s.Batch)
	if err != nil {
		return Step{}, err
	}
	for micro := range s.Accumulate {
		first := (t.done*batches + micro*t.size + t.rank) * s.Batch
		targets, err := t.samples.Targets(first, s.Batch)
		if err != nil {
			return Step{}, err
		}
		loss, err := t.training.run(t.samples, first, float64(targets*batches)/float64(allTargets))
		if err != nil {
			return Step{Number: step.Number, Loss: math.NaN(), Rate: t.solver.Stats().Rate, GradNorm: math.NaN()}, err
		}
		step.Loss += loss / float64(s.Accumulate)
	}
	if t.done++; t.size > 1 {
		losses := []float64{step.Loss / float64(t.size)}
		if err := s.Group.Sum(losses); err != nil {
			return Step{}, err
		}
		step.Loss = losses[0]
	}
	stats := t.solver.Stats()
	step.Rate, step.GradNorm, step.Took = stats.Rate, stats.GradNorm, time.Since(start)
	return step, nil
}

// Evaluate returns the mean loss of the rows' targets, under the latest step's recipes. Ranks
// share the batches.
func (t *Trainer) Evaluate(ctx context.Context, rows data.Rows) (float64, error) {
	if err := t.training.Gather(); err != nil {
		return 0, err
	}
	sum, targets, err := t.evaluating.Sum(ctx, rows.Deal(t.settings.Batch, t.rank, t.size))
	if t.size == 1 {
		return sum / float64(targets), err
	}
	if t.settings.Level == optim.O3 {
		err = errors.Join(err, t.evaluating.Close()) // the next step takes away the weights that it reads
	}
	if err := t.settings.Group.Check(err); err != nil {
		return 0, err
	}
	totals := []float64{sum, float64(targets)}
	err = t.settings.Group.Sum(totals)
	return totals[0] / totals[1], err
}

// Close frees the device's memory, and brings the model's weights back to the host.
func (t *Trainer) Close() error { return errors.Join(t.closeMachines(), t.solver.Close()) }

func (t *Trainer) closeMachines() error {
	err := t.evaluating.Close()
	if t.training != nil {
		err = errors.Join(err, t.training.Close())
	}
	t.training = nil
	return err
}
