package command

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/trainer"
	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/quant"
)

// InferenceFlags choose a model that only runs forward, and its precision.
type InferenceFlags struct {
	ModelFlags
	Recipe string `help:"NAME[:key=value...]. Names: ${recipes}." default:"fp32"`
}

// open returns a setup, which the caller must close. A nil batch is the model's default.
func (f InferenceFlags) open(ctx context.Context, console *Console, batch *int) (*setup, error) {
	if err := refuseRanks(); err != nil {
		return nil, err
	}
	flags := StepFlags{ModelFlags: f.ModelFlags, Solver: string(trainer.AdamW), Optimizer: "fp32", Batch: batch, Accumulate: 1, RankFlags: RankFlags{RankTimeout: time.Minute}}
	s, err := newSetup(ctx, console, flags, "", []string{f.Recipe})
	if err != nil {
		return nil, err
	}
	if !s.pretrained() {
		s.notify("%s is untrained: give --model the folder that train wrote", s.source.Name)
	}
	return s, nil
}

// finalRecipe returns the recipe that the plan ends with for a layer, and finalHead the head's, if it has one.
func (s *setup) finalRecipe(layer string) quant.Recipe {
	return s.plans[0].WithSeed(s.settings.Seed).For(layer, mostSteps-1, mostSteps)
}

func (s *setup) finalHead() *quant.Recipe {
	return s.plans[0].WithSeed(s.settings.Seed).Head(s.source.Config.Vocabulary, mostSteps-1, mostSteps)
}

func (s *setup) announceInference(console *Console) {
	plan, layers := s.plans[0].WithSeed(s.settings.Seed), s.source.Config.Linears()
	native := 0
	for _, layer := range layers {
		native += countNative(s.device, s.finalRecipe(layer))[0]
	}
	s.announceModel(console, "a context of %d tokens", s.context)
	if s.source.Packing != "" {
		console.sayf("weights: %s, as stored", s.source.Packing)
	}
	head, description := s.finalHead(), describeCount(gemmNames[0], native, len(layers))
	if head != nil {
		description += "; the head's " + describeCount(gemmNames[0], countNative(s.device, *head)[0], 1)
	}
	description += describeSmallHead(plan, s.source.Config.Vocabulary, mostSteps-1, mostSteps)
	console.sayf("GEMMs:  %s: %s", plan, description)
}

// forInference announces the model, and builds it under the recipes that its plan ends with.
func (s *setup) forInference(console *Console) (*model.Model, error) {
	if err := s.checkMemory(weightBytes); err != nil {
		return nil, fmt.Errorf("running %s: %w; use a smaller --model", s.source.Name, err)
	}
	s.announceInference(console)
	m, err := s.source.Build(model.BuildOptions{Device: s.device, Seed: s.settings.Seed})
	if err == nil {
		m.SetPrecision(s.finalRecipe)
		m.SetHeadPrecision(s.finalHead())
	}
	return m, err
}

// generator is forInference for sample. If no recipe rounds anything, a folder's weights stay as they are stored.
func (s *setup) generator(console *Console) (*model.Generator, error) {
	rounds := func(layer string) bool { return s.finalRecipe(layer).Forward != quant.GEMM{} }
	// The recipe of no layer in particular decides the activations' format.
	if s.pretrained() && s.finalHead() == nil && !slices.ContainsFunc(append(s.source.Config.Linears(), ""), rounds) {
		s.announceInference(console)
		return s.source.NewGenerator(model.BuildOptions{Device: s.device})
	}
	m, err := s.forInference(console)
	if err != nil {
		return nil, err
	}
	return m.NewGenerator()
}

// inferenceSubject is the part of the JSON result that says what ran where.
type inferenceSubject struct {
	modelSubject
	Recipe string `json:"recipe"`
}

func (s *setup) inferenceSubject() inferenceSubject {
	return inferenceSubject{s.modelSubject(), s.plans[0].String()}
}
