package command

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/report"
	"github.com/octocoral-ml/octocoral/optim"
)

// Compare trains several recipes from the same weights on the same batches.
type Compare struct {
	Recipes string `help:"Recipes, each NAME[:key=value...], between commas. Names: ${recipes}." default:"bf16,fp8,fp4"`
	Seeds   int    `help:"How many seeds to run, counting up from --seed." default:"1"`
	RunFlags
}

// Run runs the command.
func (c *Compare) Run(ctx context.Context, console *Console) (err error) {
	if err := within("--seeds", c.Seeds, 1, 1000); err != nil {
		return err
	}
	s, err := newStudy(ctx, console, c.RunFlags, strings.Split(c.Recipes, ","))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	if err := s.createFolder("compare", c.RunFlags); err != nil {
		return err
	}
	s.announce()
	runs, err := c.runAll(ctx, s)
	if len(runs) == 0 {
		return err
	}
	// Runs that ended before a failure are still worth their report.
	concluded := s.conclude(struct {
		studySubject
		Runs []report.Run `json:"runs"`
	}{s.subject(), runs}, runs)
	if err != nil {
		return err
	}
	return concluded
}

// runAll goes seed by seed, so that what an interruption leaves is paired.
func (c *Compare) runAll(ctx context.Context, s *study) (runs []report.Run, err error) {
	for seed := range uint64(c.Seeds) {
		for _, plan := range s.plans {
			settings, err := s.settingsFor(plan)
			if err != nil {
				return runs, err
			}
			if settings.Seed += seed; plan.String() == report.Baseline {
				settings.Level = optim.FP32
			}
			_, run, err := s.run(ctx, settings, leg{})
			if err != nil {
				return runs, fmt.Errorf("%s: %w", plan, err)
			}
			switch runs = append(runs, run); run.Status {
			case report.Interrupted:
				return runs, nil
			case report.Diverged:
				s.console.sayf("%s, seed %d  %s", run.Recipe, run.Seed, run.Error)
			}
		}
	}
	return runs, nil
}
