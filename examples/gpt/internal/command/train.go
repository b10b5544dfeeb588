package command

import (
	"context"
	"errors"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/model"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/report"
)

// RecipeFlag is the recipe of a command that takes one.
type RecipeFlag struct {
	Recipe string `help:"NAME[:key=value...]. Names: ${recipes}." default:"fp8"`
}

// Train trains one recipe, and saves the model.
type Train struct {
	RecipeFlag
	RunFlags
}

// Run runs the command.
func (c *Train) Run(ctx context.Context, console *Console) (err error) {
	s, err := openStudy(ctx, console, "train", c.RunFlags, []string{c.Recipe}, model.ConfigFile, model.WeightsFile)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	settings, err := s.settingsFor(s.plans[0])
	if err != nil {
		return err
	}
	m, run, err := s.run(ctx, settings)
	if err != nil {
		return err
	}
	if run.Status != report.Diverged && run.Steps > 0 {
		if err := m.Save(s.folder.Path); err != nil {
			return err
		}
	}
	return s.conclude(struct {
		studySubject
		report.Run
	}{s.subject(), run}, []report.Run{run})
}
