package study

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

// Job is one run to start: a recipe and a seed.
type Job struct {
	// Plan has each layer's recipe, keyed by Seed, and any rate, solver and optimizer level of the run's own.
	Plan recipe.Plan
	// Seed must decide the first weights and every batch.
	Seed uint64
	// Device is open for this run alone, so that its peak memory is the run's.
	Device *autograd.Device
	// Telemetry is for the training machine's autograd.VMOptions.
	Telemetry autograd.Telemetry
	// Done counts the steps of a run that goes on, and Checkpoint holds what Trainer.Snapshot
	// gave after them, for the solver's Restore. They are 0 and nil for a new run.
	Done       int
	Checkpoint *checkpoint.File
}

// Trainer is a model that is ready for its run. Only Step and Validate are required.
type Trainer struct {
	// Step trains on the batch of a step, counted from 0. An error that wraps optim.ErrDiverged
	// ends this run as diverged, and any other ends the study.
	Step func(step int) (Step, error)
	// Validate returns the loss on data that is held out, under the recipes of the latest step.
	Validate func(context.Context) (float64, error)
	// Compile builds the machines for the recipes of a step. It is called before all else, and again
	// at each of the plan's switches. Without it, a plan that switches is refused.
	Compile func(step int) error
	// Snapshot returns all the state, as a solver's Snapshot does. Without it, a run that was
	// stopped begins again from its first step.
	Snapshot func() ([]checkpoint.Tensor, map[string]string, error)
	// Close is called however the run ends.
	Close func() error

	// Rate, Solver and Optimizer say what the run uses. Where the plan has lr=, solver= or
	// optimizer=, they must agree with it, so that no key goes unheeded.
	Rate              float64
	Solver, Optimizer string
	// GEMMs says which products are native, where a word for the whole run is not enough.
	GEMMs string
}

// Step is what a step of training did.
type Step struct {
	// Loss is the batch's. It is NaN if the step was skipped.
	Loss float64
	// Rate and GradNorm are only recorded.
	Rate, GradNorm float64
}

// check refuses a trainer that would not run the plan.
func (t Trainer) check(plan recipe.Plan, steps int) error {
	unheeded := func(key string, wanted any, field string, given any) error {
		return fmt.Errorf("the recipe has %s=%v, but Trainer.%s is %#v: train with Job.Plan.%[3]s(), and say so there", key, wanted, field, given)
	}
	switch {
	case t.Step == nil || t.Validate == nil:
		return errors.New("Options.Start must return a Trainer with Step and Validate")
	case t.Compile == nil && len(plan.Switches(steps)) > 0:
		return errors.New("the recipe changes during the run: give the Trainer a Compile")
	case plan.Rate() != 0 && plan.Rate() != t.Rate:
		return unheeded("lr", plan.Rate(), "Rate", t.Rate)
	case plan.Solver() != "" && plan.Solver() != t.Solver:
		return unheeded("solver", plan.Solver(), "Solver", t.Solver)
	case plan.Optimizer() != "" && plan.Optimizer() != t.Optimizer:
		return unheeded("optimizer", plan.Optimizer(), "Optimizer", t.Optimizer)
	}
	return nil
}

// emulates reports whether a job's device lacks the hardware for any product, at any step.
func (o Options) emulates(job Job) bool {
	layers := o.Layers
	if len(layers) == 0 {
		layers = []string{""}
	}
	var recipes []quant.Recipe
	for _, step := range append([]int{0}, job.Plan.Switches(o.Steps)...) {
		for _, layer := range layers {
			recipes = append(recipes, job.Plan.For(layer, step, o.Steps))
		}
		if head := job.Plan.Head(o.Classes, step, o.Steps); head != nil && o.Classes > 0 {
			recipes = append(recipes, *head)
		}
	}
	return slices.ContainsFunc(recipes, func(r quant.Recipe) bool { return autograd.Native(job.Device, r) != [3]bool{true, true, true} })
}
