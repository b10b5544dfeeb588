package study

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/recipe"
	"github.com/octocoral-ml/octocoral/study/internal/folder"
)

const defaultBaseline = "bf16"

// admit settles the study that this call adds to, once it is sure that the folder's is the same.
func (c *comparison) admit() (err error) {
	device, err := autograd.Open(c.Device)
	if err != nil {
		return err
	}
	// A study may move to another machine, whose GPU is of another model or number.
	kind, _, _ := strings.Cut(device.Name(), ":")
	if err := device.Close(); err != nil {
		return err
	}
	settings := c.settingsWith(map[string]any{
		"study.steps": c.Steps, "study.eval_every": c.EvalEvery, "study.telemetry_every": c.TelemetryEvery,
		"study.pretrained": c.Pretrained, "study.device": kind, "study.ranks": c.Group.Size(),
	})
	earlier, err := c.readEarlier(settings)
	if err != nil {
		return err
	}
	c.study = folder.Study{Settings: settings, About: c.about(), Details: c.details, Latest: Request{Recipes: c.Recipes, Seed: c.Seed, Seeds: c.Seeds}}
	if len(c.study.Commands) == 0 || slices.Contains(earlier.Commands, c.study.Commands[0]) {
		c.study.Commands = nil
	}
	c.study.Commands = append(earlier.Commands, c.study.Commands...)
	if c.study.Recipes, err = c.mergeRecipes(earlier.Recipes); err != nil {
		return err
	}
	if c.study.Baseline, err = findBaseline(c.study.Recipes, c.Baseline, earlier.Baseline); err != nil {
		return err
	}
	if c.runsInAll() > folder.MostRuns {
		return fmt.Errorf("a study holds at most %d runs: give Options.Folder another", folder.MostRuns)
	}
	if c.study.Sort(c.runs); c.Resume && earlier.Settings == nil {
		c.notify("notice: %s holds no study yet, so one begins", c.Folder)
	} else if c.Resume {
		c.notify("notice: going on with the study in %s (runs so far: %d)", c.Folder, len(c.runs))
	}
	return nil
}

// runsInAll counts those that the study will have after this call.
func (c *comparison) runsInAll() int {
	count, named := c.Seeds*len(c.plans), slices.Collect(maps.Values(c.names))
	for _, run := range c.runs {
		if run.Seed-c.Seed >= uint64(c.Seeds) || !slices.Contains(named, run.Recipe) {
			count++
		}
	}
	return count
}

// readEarlier returns the study that goes on, and takes in its runs. That of a new one is zero.
func (c *comparison) readEarlier(settings map[string]string) (earlier folder.Study, err error) {
	names := slices.Concat(folder.ComparisonFiles, c.Files)
	switch {
	case c.folder == nil:
		return earlier, nil
	case !c.Resume:
		return earlier, c.refuseOccupant(names...)
	case c.folder.HasStudy():
		if earlier, c.runs, err = c.folder.ReadStudy(); err != nil {
			return earlier, err
		}
	case c.folder.Occupant(names...) == "": // as a kill before the first step leaves it
		return earlier, nil
	}
	if earlier.Settings == nil {
		return earlier, fmt.Errorf("%q holds %s, but no record of a comparison's settings, so nothing shows that new runs would pair with its own: give Options.Folder another",
			c.Folder, c.folder.Occupant(names...))
	}
	if changes := differences(earlier.Settings, settings); changes != "" {
		return earlier, fmt.Errorf("%q holds another study: %s: repeat its settings, or give Options.Folder another", c.Folder, changes)
	}
	return earlier, nil
}

// mergeRecipes returns the study's recipes: in this call's order if it names them all, and else with its new ones last.
func (c *comparison) mergeRecipes(earlier []folder.Recipe) ([]folder.Recipe, error) {
	var named []folder.Recipe
	c.names = map[string]string{}
	for _, plan := range c.plans {
		r := recipeOf(plan)
		if i := slices.IndexFunc(earlier, func(e folder.Recipe) bool { return e.Text == r.Text }); i >= 0 && earlier[i] != r {
			return nil, fmt.Errorf("the file of %s has changed since the study in %q ran it: restore it, or give the new one another name", plan, c.Folder)
		} else if i < 0 {
			r = c.movedFrom(earlier, named, r)
		}
		named, c.names[plan.String()] = append(named, r), r.Text
	}
	all := slices.Clone(earlier)
	for _, r := range named {
		if !slices.Contains(all, r) {
			all = append(all, r)
		}
	}
	if len(all) == len(named) {
		return named, nil
	}
	return all, nil
}

// movedFrom returns the earlier recipe whose file is now at r's path, or else r.
func (c *comparison) movedFrom(earlier, taken []folder.Recipe, r folder.Recipe) folder.Recipe {
	for _, e := range earlier {
		stillNamed := slices.ContainsFunc(c.plans, func(p recipe.Plan) bool { return p.String() == e.Text })
		if r.Content != "" && e.Content == r.Content && !stillNamed && !slices.Contains(taken, e) {
			c.notify("notice: %s is the recipe that the study knows as %s", r.Text, e.Text)
			return e
		}
	}
	return r
}

// findBaseline returns what the study calls the recipe that was chosen, if one was. A recipe's file need not exist any more.
func findBaseline(recipes []folder.Recipe, chosen, earlier string) (string, error) {
	if chosen == "" {
		return cmp.Or(earlier, defaultBaseline), nil
	}
	plain := func(text string) string { return strings.ToLower(strings.Join(strings.Fields(text), "")) }
	plan, _ := recipe.Parse(chosen) // the zero plan has no file
	for _, matches := range []func(folder.Recipe) bool{
		func(r folder.Recipe) bool { return r.Text == chosen },
		func(r folder.Recipe) bool { return plain(r.Text) == plain(chosen) },
		func(r folder.Recipe) bool { return r.Content != "" && r.Content == recipeOf(plan).Content },
	} {
		if i := slices.IndexFunc(recipes, matches); i >= 0 {
			return recipes[i].Text, nil
		}
	}
	var texts []string
	for _, r := range recipes {
		texts = append(texts, r.Text)
	}
	return "", fmt.Errorf("Options.Baseline is %q, which the study does not run: choose one of %q", chosen, texts)
}
