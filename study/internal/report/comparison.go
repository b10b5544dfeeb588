package report

import "slices"

// Fact is a line of a page's account of what ran where.
type Fact struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// About is what a report says of all its runs. A figure that is not known is 0.
type About struct {
	Title string `json:"title"`
	// Commands are those that made the runs, as a shell reads them.
	Commands []string `json:"commands,omitempty"`
	Facts    []Fact   `json:"facts,omitempty"`
	// Entropy is the loss of a model that ignores its input.
	Entropy       float64 `json:"unigram_entropy,omitempty"`
	Parameters    int     `json:"parameters,omitempty"`
	TokensPerStep int     `json:"tokens_per_step,omitempty"`
}

// Comparison is a set of runs, and the recipe that they are measured from.
type Comparison struct {
	About
	Baseline string
	Runs     []Run
}

// Recipes returns those of the runs, in the order of their first runs.
func Recipes(runs []Run) (recipes []string) {
	for _, run := range runs {
		if !slices.Contains(recipes, run.Recipe) {
			recipes = append(recipes, run.Recipe)
		}
	}
	return recipes
}

// baselineOf returns the baseline that started from the same weights as run, and saw
// the same batches.
func (c Comparison) baselineOf(run Run) (Run, bool) {
	for i := range c.Runs {
		if r := &c.Runs[i]; r.Seed == run.Seed && r.Recipe == c.Baseline && run.Recipe != c.Baseline {
			return *r, true
		}
	}
	return Run{}, false
}

// gapOf compares a run's last validation with its baseline's, if both finished.
func (c Comparison) gapOf(run Run) Number {
	baseline, ok := c.baselineOf(run)
	if !ok || run.Status != Finished || baseline.Status != Finished {
		return Missing()
	}
	return percentAbove(run.ValLoss, baseline.ValLoss)
}

func percentAbove(loss, baseline Number) Number { return 100 * (loss/baseline - 1) }
