package folder

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/octocoral-ml/octocoral/study/internal/report"
)

const (
	version = 1
	// MostRuns is the most that a study holds.
	MostRuns = 10_000
)

// Study is study.json: all that a comparison's runs share. It has nothing of the folder's place or age.
type Study struct {
	Version int `json:"version"`
	// Settings must be the same for a command that adds runs. They are nil if no record was kept.
	Settings map[string]string `json:"settings"`
	// Recipes are in the order of the report.
	Recipes  []Recipe `json:"recipes"`
	Baseline string   `json:"baseline"`
	Latest   Request  `json:"latest,omitzero"`
	report.About
	// Details are the program's own fields of the JSON report.
	Details json.RawMessage `json:"details,omitempty"`
}

// Request is the runs that one call asked for: each of Recipes, with Seeds seeds from Seed up.
type Request struct {
	Recipes []string `json:"recipes"`
	Seed    uint64   `json:"seed"`
	Seeds   int      `json:"seeds"`
}

// Recipe is a recipe's text. If that names a file, Content is its plan's ID.
type Recipe struct {
	Text    string `json:"text"`
	Content string `json:"content,omitempty"`
}

// HasStudy reports whether the folder has a study.json.
func (f *Folder) HasStudy() bool { return f.Holds(studyFile) }

// WriteStudy replaces study.json.
func (f *Folder) WriteStudy(s Study) error {
	s.Version = version
	return f.SaveJSON(studyFile, s)
}

// Peek returns a folder's study.json without taking the folder. It is zero if there is none.
func Peek(path string) (Study, error) {
	if f := (&Folder{Path: path}); f.HasStudy() {
		return f.readStudyFile()
	}
	return Study{}, nil
}

func (f *Folder) readStudyFile() (s Study, err error) {
	switch err := f.readJSON(studyFile, &s); {
	case err != nil:
		return s, fmt.Errorf("%w: restore it from a copy", err)
	case s.Version > version:
		return s, fmt.Errorf("%s has format version %d, but this build reads versions up to %d: upgrade Octocoral", f.pathOf(studyFile), s.Version, version)
	case s.Version < 1 || s.Baseline == "" || len(s.Details) > 0 && s.Details[0] != '{':
		return s, fmt.Errorf("%s is not a study's: it needs a version and a baseline, and its details must be an object", f.pathOf(studyFile))
	}
	return s, nil
}

// ReadStudy returns study.json, and the runs in order, with any curves.
func (f *Folder) ReadStudy() (s Study, runs []report.Run, err error) {
	if s, err = f.readStudyFile(); err != nil {
		return s, nil, err
	}
	runs, places, err := f.readResults()
	if err != nil {
		return s, nil, fmt.Errorf("%w: mend the line, or delete it to have its run done again", err)
	}
	find := func(key runKey) *report.Run {
		if i, ok := places[key]; ok {
			return &runs[i]
		}
		return nil
	}
	if err := cmp.Or(f.readMetrics(find), f.readCasts(find)); err != nil {
		return s, nil, err
	}
	if s.Settings == nil {
		markNotFinite(runs)
	}
	s.Sort(runs)
	return s, runs, nil
}

// Sort puts runs in the order of one unbroken command: by seed, and then by recipe.
func (s Study) Sort(runs []report.Run) {
	place := map[string]int{} // below 0, so that a recipe which the study lacks comes last
	for i, r := range s.Recipes {
		place[r.Text] = i - len(s.Recipes)
	}
	slices.SortStableFunc(runs, func(a, b report.Run) int {
		return cmp.Or(cmp.Compare(a.Seed, b.Seed), cmp.Compare(place[a.Recipe], place[b.Recipe]))
	})
}

// resultLine is a line of results.jsonl.
type resultLine struct {
	report.Run
	Curve []report.Number `json:"curve"`
}

// WriteResults replaces results.jsonl.
func (f *Folder) WriteResults(runs []report.Run) error {
	var text []byte
	for _, run := range runs {
		text = appendLines(text, resultLine{run, run.Curve})
	}
	return f.Save(resultsFile, text)
}

func (f *Folder) readResults() (runs []report.Run, places map[runKey]int, err error) {
	places = map[runKey]int{}
	err = f.readLines(resultsFile, false, func(text []byte) error {
		line := resultLine{Run: report.NewRun("", 0)}
		if err := json.Unmarshal(text, &line); err != nil {
			return err
		}
		run, key := line.Run, runKey{line.Recipe, line.Seed}
		_, repeated := places[key]
		switch {
		case run.Recipe == "" || run.Steps < 1 || len(line.Curve) > report.CurvePoints:
			return fmt.Errorf("a run needs a recipe, its steps, and a curve of at most %d losses", report.CurvePoints)
		case !slices.Contains([]report.Status{report.Finished, report.Diverged, report.Interrupted}, run.Status):
			return fmt.Errorf("the status %.40q is none of finished, diverged and interrupted", run.Status)
		case run.Status == report.Finished && math.IsNaN(float64(run.ValLoss)):
			return errors.New("a finished run needs a val_loss")
		case repeated:
			return fmt.Errorf("%.200q with seed %d has a line already", run.Recipe, run.Seed)
		case len(runs) == MostRuns:
			return fmt.Errorf("a study holds at most %d runs", MostRuns)
		}
		run.Curve, places[key] = line.Curve, len(runs)
		runs = append(runs, run)
		return nil
	})
	return runs, places, err
}
