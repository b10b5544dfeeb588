package command

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/resume"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/study"
)

// BaselineFlag is for the commands that report gaps.
type BaselineFlag struct {
	Baseline string `help:"The recipe that gaps are measured from. Default: the comparison's own, which is bf16 at first." placeholder:"RECIPE"`
}

// Compare trains several recipes from the same weights on the same batches.
type Compare struct {
	Recipes string `help:"Recipes, each NAME[:key=value...] or @FILE.json, between commas. Names: ${recipes}." default:"bf16,fp8,fp4"`
	Seeds   int    `help:"How many seeds to run, counting up from --seed." default:"1"`
	BaselineFlag
	RunFlags
	TelemetryEvery int `help:"Measure every layer's casts at step 1 and every N steps; 0 for never (default: ${default})." default:"50" placeholder:"N"`
}

// Run runs the command.
func (c *Compare) Run(ctx context.Context, console *Console, parsed *kong.Context) (err error) {
	recipes := strings.Split(c.Recipes, ",")
	if c.Resume {
		if recipes, err = c.recall(recipes, parsed); err != nil {
			return err
		}
	}
	if err := cmp.Or(within("--seeds", c.Seeds, 1, 1000), within("--telemetry-every", c.TelemetryEvery, 0, mostSteps)); err != nil {
		return err
	}
	s, err := newExperiment(ctx, console, c.RunFlags, recipes, nil)
	if err != nil {
		return err
	}
	defer func() { err = s.close(err) }()
	var ids []string
	for _, plan := range s.plans {
		ids = append(ids, plan.ID())
	}
	if err := s.start(s.settings, c.RunFlags, setting("recipes", ids), setting("seeds", c.Seeds), setting("telemetry-every", c.TelemetryEvery)); err != nil {
		return err
	}
	options, err := s.options("compare", c.RunFlags, append(s.identity(s.settings), setting("val-rows", s.heldOut.Len())))
	if err != nil {
		return err
	}
	options.Seeds, options.Baseline, options.TelemetryEvery = c.Seeds, c.Baseline, c.TelemetryEvery
	options.About.Command = append([]string{parsed.Model.Name}, parsed.Args...)
	if options.Overwrite && holds(c.Out, resume.FileName) {
		options.Files = s.trainFilesIn(c.Out) // an earlier train goes whole
	}
	options.Start = func(job study.Job) (study.Trainer, error) {
		settings, err := s.settingsFor(job.Plan)
		if err != nil {
			return study.Trainer{}, err
		}
		if job.Plan.String() == "bf16" {
			settings.Level = optim.FP32
		}
		_, t, err := s.startRun(ctx, job, settings)
		return t, err
	}
	report, err := study.Compare(ctx, options)
	var asked []study.Run
	if report != nil {
		asked = slices.DeleteFunc(slices.Clone(report.Runs), func(run study.Run) bool {
			return !slices.Contains(options.Recipes, run.Recipe) || run.Seed-c.Seed >= uint64(c.Seeds)
		})
	}
	return s.conclude(report, report, asked, err)
}

// recall settles --out, and takes the recipes or the seeds that this command leaves out from the folder's latest.
func (c *Compare) recall(recipes []string, parsed *kong.Context) ([]string, error) {
	if c.Out == "" {
		if c.Out = latestFolder("compare"); c.Out == "" {
			return nil, fmt.Errorf("there is no comparison in %s to resume: give --out its folder, or leave out --resume", runsFolder)
		}
	}
	latest, err := study.Latest(c.Out)
	if err != nil || latest.Recipes == nil {
		return recipes, err
	}
	given := func(name string) bool {
		return slices.ContainsFunc(parsed.Path, func(p *kong.Path) bool { return p.Flag != nil && p.Flag.Name == name })
	}
	if !given("seed") && !given("seeds") {
		c.Seed, c.Seeds = latest.Seed, latest.Seeds
	}
	if given("recipes") {
		return recipes, nil
	}
	return latest.Recipes, nil
}
