package study

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/octocoral-ml/octocoral/dist"
	"github.com/octocoral-ml/octocoral/recipe"
	"github.com/octocoral-ml/octocoral/study/internal/folder"
	"github.com/octocoral-ml/octocoral/study/internal/report"
)

// session is one call of Compare or Train: its options, once checked, and the folder that it has taken.
type session struct {
	Options
	plans   []recipe.Plan
	details json.RawMessage
	// folder is nil without Options.Folder, and on every rank but 0. keeps says that rank 0 has one.
	folder *folder.Folder
	keeps  bool
}

func newSession(o Options) (*session, error) {
	if len(o.Recipes) == 0 {
		o.Recipes = []string{defaultBaseline, "fp8", "fp4"}
	}
	if err := o.check(); err != nil {
		return nil, err
	}
	if o.Seeds, o.Device = max(1, o.Seeds), cmp.Or(o.Device, "auto"); o.Group == nil {
		o.Group = new(dist.Group) // of this process alone
	} else {
		o.Device = o.Group.Device().Name()
	}
	s := &session{Options: o}
	for _, text := range o.Recipes {
		plan, err := recipe.Parse(text)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(s.plans, func(p recipe.Plan) bool { return p.String() == plan.String() }) {
			return nil, fmt.Errorf("the recipe %s is given twice: name it once, and repeat it with Options.Seeds", plan)
		}
		if err := plan.CheckLayers(o.Layers); err != nil {
			return nil, fmt.Errorf("%w, as Options.Layers lists them", err)
		}
		s.plans = append(s.plans, plan)
	}
	if o.About.Details != nil {
		var err error
		if s.details, err = json.Marshal(o.About.Details); err != nil || s.details[0] != '{' {
			return nil, errors.Join(errors.New("Options.About.Details must make a JSON object"), err)
		}
	}
	return s, nil
}

// open takes the folder, if there is one and admit lets this study in. The caller must close the session.
func (s *session) open(admit func() error) error {
	err := s.onFirstRank(func() (err error) {
		if s.Folder != "" {
			if s.folder, err = folder.Open(s.Folder); err != nil {
				return err
			}
		}
		if err = admit(); err == nil && s.folder != nil && s.folder.Unlocked != nil {
			s.notify("notice: %s cannot be locked (%v), so nothing keeps a second command out of it", s.Folder, s.folder.Unlocked)
		}
		return err
	})
	if err != nil {
		return err
	}
	votes, err := s.anyRank(s.folder != nil)
	s.keeps = votes[0]
	return err
}

func (s *session) close(err error) error {
	if s.folder == nil {
		return err
	}
	return errors.Join(err, s.folder.Close())
}

// refuseOccupant keeps an earlier run, or a user's file of one of the names, from being replaced unasked.
func (s *session) refuseOccupant(names ...string) error {
	if occupant := s.folder.Occupant(names...); occupant != "" && !s.Overwrite {
		return fmt.Errorf("%q already holds %s: give Options.Folder another, or pass Options.Overwrite, or Options.Resume to go on with it", s.Folder, occupant)
	}
	return nil
}

func (s *session) notify(format string, args ...any) {
	if s.Notify != nil {
		s.Notify(fmt.Sprintf(format, args...))
	}
}

// onFirstRank runs what only rank 0 does, and tells all how it went.
func (s *session) onFirstRank(work func() error) (err error) {
	if s.Group.Rank() == 0 {
		err = work()
	}
	return s.Group.Check(err)
}

// anyRank returns, for each flag, whether some rank has set it. It takes one exchange.
func (s *session) anyRank(flags ...bool) ([]bool, error) {
	votes := make([]float64, len(flags))
	for i, yes := range flags {
		if yes {
			votes[i] = 1
		}
	}
	err := s.Group.Sum(votes)
	for i := range flags {
		flags[i] = votes[i] > 0
	}
	return flags, err
}

// about returns what this call says of the study.
func (s *session) about() report.About {
	a := s.About
	about := report.About{Title: cmp.Or(a.Title, "A study"), Facts: a.Facts, Entropy: a.Entropy, Parameters: a.Parameters, TokensPerStep: a.TokensPerStep}
	if len(a.Command) > 0 {
		about.Commands = []string{report.ShellLine(a.Command)}
	}
	return about
}

// ownSettings are those that the study adds to the program's, each with its name in a message.
var ownSettings = map[string]string{
	"study.steps": "Options.Steps", "study.eval_every": "Options.EvalEvery", "study.telemetry_every": "Options.TelemetryEvery",
	"study.pretrained": "Options.Pretrained", "study.device": "Options.Device", "study.ranks": "the number of ranks",
	"study.seed": "Options.Seed", "study.recipe": "the recipe",
}

// settingsWith returns the program's settings, and some of ownSettings.
func (s *session) settingsWith(own map[string]any) map[string]string {
	settings := map[string]string{}
	maps.Copy(settings, s.Settings)
	for name, value := range own {
		settings[name] = fmt.Sprint(value)
	}
	return settings
}

// differences names each setting that has changed, with both its values. It is "" if none has.
func differences(saved, now map[string]string) string {
	var changes []string
	all := maps.Clone(saved)
	maps.Copy(all, now)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if saved[name] != now[name] {
			changes = append(changes, fmt.Sprintf("%s was %.200q, and is now %q", cmp.Or(ownSettings[name], name), saved[name], now[name]))
		}
	}
	return strings.Join(changes, "; ")
}

// recipeOf returns a plan as a study records it.
func recipeOf(plan recipe.Plan) folder.Recipe {
	r := folder.Recipe{Text: plan.String()}
	if plan.ID() != r.Text {
		r.Content = plan.ID()
	}
	return r
}
