package study

import (
	"errors"
	"fmt"
	"math"

	"github.com/octocoral-ml/octocoral/dist"
	"github.com/octocoral-ml/octocoral/study/internal/folder"
)

// Options describe a study. Only Start and Steps are required.
type Options struct {
	// Start builds the model for a run.
	Start func(Job) (Trainer, error)
	// Steps is the length of each run.
	Steps int

	// Recipes are texts for recipe.Parse. The default is bf16, fp8 and fp4.
	Recipes []string
	// Each recipe runs with Seeds seeds, 1 by default, counting up from Seed.
	Seed  uint64
	Seeds int
	// Baseline is the recipe that gaps are measured from. The default is that of the study
	// which goes on, or else bf16.
	Baseline string

	// Layers names the linear layers that take the recipes, for layer.PATTERN= keys to match.
	Layers []string
	// Classes is the width of the model's head, if that follows recipe.Plan.Head.
	Classes int
	// Pretrained has each run validated before its first step too.
	Pretrained bool

	// EvalEvery also validates every so many steps, and not only after the last.
	EvalEvery int
	// TelemetryEvery measures the layers' casts at step 1 and every so many steps. The default is never.
	TelemetryEvery int
	// SaveEvery is the steps between checkpoints. The default is to save every five minutes.
	SaveEvery int

	// Device is a name for autograd.Open, "auto" by default. A Group brings its own.
	Device string
	// Group has all its ranks run the study together. Rank 0 alone writes, and gets the report.
	// To resume, all must see the same Folder.
	Group *dist.Group

	// Folder is where the study is kept. Without one, nothing is written.
	Folder string
	// A folder that holds an earlier study is refused, unless Resume goes on with that, or
	// Overwrite replaces it once the first step has ended.
	Resume, Overwrite bool
	// Settings are all else that decides the losses, such as the model's width or a checksum of
	// the data. Resume refuses a study that had others, and names each. Leave out paths and host
	// names, so that the study can move.
	Settings map[string]string
	// Files are the program's own in Folder. One that is there is refused, or removed by Overwrite.
	Files []string

	About About
	// OnStep is called after each step, and Notify with each line that a user should see.
	OnStep func(Metrics)
	Notify func(string)
}

// About is what the report says of a study. All of it may be left out.
type About struct {
	// Title should give the model's dimensions.
	Title string
	// Command is the program and its arguments.
	Command []string
	// Facts are listed on the page.
	Facts []Fact
	// Entropy is the loss of a model that ignores its input, such as ln 8 for eight equally common
	// classes. The report warns of a run that has not left it.
	Entropy float64
	// Parameters and TokensPerStep let the report warn of too few tokens a parameter.
	Parameters, TokensPerStep int
	// Details is a struct or a map, whose fields the report's JSON gains.
	Details any
}

func (o Options) check() error {
	switch {
	case o.Start == nil:
		return errors.New("Options.Start is nil: give it the function that builds the model")
	case o.Steps < 1:
		return fmt.Errorf("Options.Steps is %d: give 1 or more", o.Steps)
	case min(o.Seeds, o.EvalEvery, o.TelemetryEvery, o.SaveEvery) < 0:
		return errors.New("one of Options.Seeds, Options.EvalEvery, Options.TelemetryEvery and Options.SaveEvery is negative: give 0 for the default")
	case o.Seeds > folder.MostRuns/len(o.Recipes):
		return fmt.Errorf("Options.Seeds is %d, but a study holds at most %d runs: give fewer", o.Seeds, folder.MostRuns)
	case math.IsNaN(o.About.Entropy) || math.IsInf(o.About.Entropy, 0):
		return errors.New("Options.About.Entropy is not finite: give 0 if it is not known")
	case o.Resume && o.Overwrite:
		return errors.New("Options.Resume keeps a study, and Options.Overwrite replaces it: give one of them")
	case o.Resume && o.Folder == "":
		return errors.New("Options.Resume has no study to go on with: give Options.Folder its folder")
	}
	return nil
}
