package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/dist"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/data"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/trainer"
	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/recipe"
)

// setup is what the step flags and the recipes come to, once checked.
type setup struct {
	group  *dist.Group
	device *autograd.Device
	phase  phase
	// stopping says that every rank has heard of a signal, or that this one is ending on an error.
	stopping atomic.Bool
	source   model.Source
	// context is the most tokens in a row: the model's, or fewer.
	context int
	plans   []recipe.Plan
	// settings lacks a Plan, and its Level is the one for plans that name none.
	settings trainer.Settings
	// notices wait until all the input has passed.
	notices []string
	corpora []*data.Corpus
	// tokenized says that some text has gone through the tokenizer.
	tokenized bool
}

// phase decides how a rank tells the others of a failure.
type phase int

const (
	checking phase = iota // they will wait for it in start
	working               // they may be anywhere
	done                  // they need not know
)

// newSetup opens the device. folder is where ranks may meet. The caller must close the setup.
func newSetup(ctx context.Context, console *Console, flags StepFlags, folder string, recipes []string) (*setup, error) {
	group, err := join(ctx, flags, folder)
	if err != nil {
		return nil, err
	}
	s := &setup{group: group, device: group.Device()}
	s.shareConsole(ctx, console)
	if err = s.shareCores(); err == nil {
		s.plans, err = parsePlans(recipes)
	}
	if err == nil {
		err = s.chooseModel(ctx, console, flags)
	}
	if err == nil {
		s.settings.Level, err = optim.ParseLevel(flags.Optimizer)
	}
	if err != nil {
		return nil, s.close(err)
	}
	s.settings.Group = group
	return s, nil
}

func parsePlans(recipes []string) ([]recipe.Plan, error) {
	var plans []recipe.Plan
	for _, text := range recipes {
		plan, err := recipe.Parse(text)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(plans, func(p recipe.Plan) bool { return p.String() == plan.String() }) {
			return nil, fmt.Errorf("the recipe %s is given twice: name it once, and repeat it with --seeds", plan)
		}
		plans = append(plans, plan)
	}
	return plans, nil
}

func (s *setup) chooseModel(ctx context.Context, console *Console, flags StepFlags) (err error) {
	size := "10m"
	if s.onCPU() {
		size = "tiny"
	}
	if s.source, err = flags.find(ctx, cmp.Or(flags.Model, size), console, s.notify); err != nil {
		return err
	}
	if err = s.resize(flags.ModelFlags); err != nil {
		return err
	}
	for _, plan := range s.plans {
		if err := plan.CheckLayers(s.source.Config.Linears()); err != nil {
			return err
		}
	}
	s.settings, err = flags.settings(s.source, s.context)
	return err
}

// close returns the command's error, with any of its own.
func (s *setup) close(err error) error {
	if err != nil && s.phase == checking {
		err = s.group.Check(err)
	}
	if err != nil && s.phase != done {
		s.group.Abort()
	}
	if errors.Is(err, dist.ErrLost) {
		err = fmt.Errorf("%w (--rank-timeout): the run goes on from its last checkpoint with --resume", err)
	}
	if err != nil {
		s.stopping.Store(true) // the error explains the signal that a launcher now sends
	}
	err = errors.Join(err, s.group.Close())
	for _, corpus := range s.corpora {
		err = errors.Join(err, corpus.Close())
	}
	return err
}

func (s *setup) onCPU() bool { return s.device.Name() == "cpu" }

func (s *setup) notify(format string, args ...any) {
	s.notices = append(s.notices, fmt.Sprintf(format, args...))
}

// settingsFor returns the settings of a plan's run. Its own keys outrank the flags.
func (s *setup) settingsFor(plan recipe.Plan) (settings trainer.Settings, err error) {
	settings = s.settings
	settings.Plan, settings.Rate, settings.Solver = plan, cmp.Or(plan.Rate(), settings.Rate), cmp.Or(trainer.Solver(plan.Solver()), settings.Solver)
	if level := plan.Optimizer(); level != "" {
		settings.Level, err = optim.ParseLevel(level)
	}
	return settings, err
}

// announce says what is about to run, where, and which of its products are emulated.
func (s *setup) announce(console *Console, rowLength int) {
	c := s.source.Config
	s.announceModel(console, "a step takes %d x %d tokens", s.settings.Batch*s.settings.Accumulate*s.group.Size(), rowLength)
	if s.group.Transport() != "" {
		console.sayf("ranks:  %d, over %s", s.group.Size(), s.group.Transport())
	}
	for _, plan := range s.plans {
		console.sayf("GEMMs:  %s: %s", plan, describeGEMMs(s.device, plan, c, s.settings.Steps))
	}
}

// announceModel gives the notices, the device, and the model with a remark.
func (s *setup) announceModel(console *Console, format string, args ...any) {
	for _, notice := range s.notices {
		console.sayf("notice: %s", notice)
	}
	console.sayf("device: %s (%s)", s.device.Name(), s.device.Model())
	console.sayf("model:  %s, %.2fM parameters; %s", s.source.Name, float64(s.source.Config.Parameters())/1e6, fmt.Sprintf(format, args...))
}

// modelSubject is the part of every JSON result that says what ran where.
type modelSubject struct {
	Model       string `json:"model"`
	Parameters  int    `json:"parameters"`
	Device      string `json:"device"`
	DeviceModel string `json:"device_model"`
	Context     int    `json:"context"`
}

func (s *setup) modelSubject() modelSubject {
	c := s.source.Config
	return modelSubject{Model: s.source.Name, Parameters: c.Parameters(), Device: s.device.Name(), DeviceModel: s.device.Model(), Context: s.context}
}

// subject adds the size of a step.
type subject struct {
	modelSubject
	Batch      int    `json:"batch"`
	Accumulate int    `json:"accumulate"`
	Solver     string `json:"solver"`
	Ranks      int    `json:"ranks"`
	Transport  string `json:"transport,omitempty"`
}

func (s *setup) subject() subject {
	return subject{s.modelSubject(), s.settings.Batch, s.settings.Accumulate, string(s.settings.Solver), s.group.Size(), s.group.Transport()}
}
