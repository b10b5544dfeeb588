package study

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"

	"github.com/octocoral-ml/octocoral/study/internal/folder"
	"github.com/octocoral-ml/octocoral/study/internal/report"
)

// Report is what a study comes to. It prints as tables, and encoding/json gives all its figures.
type Report struct {
	Title string `json:"title"`
	// Folder is "" if the study has none.
	Folder   string `json:"out,omitempty"`
	Baseline string `json:"baseline"`
	// Runs are in order of seed, and then of recipe.
	Runs     []Run     `json:"runs"`
	Summary  []Summary `json:"summary"`
	Warnings []Warning `json:"warnings"`

	about   report.About
	details json.RawMessage
}

func newRunsReport(path string, study folder.Study, runs []Run) *Report {
	return &Report{Title: study.Title, Folder: path, Baseline: study.Baseline, Runs: runs, about: study.About, details: study.Details}
}

func newReport(path string, study folder.Study, runs []Run) *Report {
	r := newRunsReport(path, study, runs)
	r.Summary, r.Warnings = r.comparison().Summaries(), r.comparison().Warnings()
	return r
}

func (r Report) comparison() report.Comparison {
	return report.Comparison{About: r.about, Baseline: r.Baseline, Runs: r.Runs}
}

// String has a row for each run, a row and a sentence for each recipe, and the warnings.
func (r Report) String() string { return r.comparison().Text(r.Summary, r.Warnings) }

// MarshalJSON adds the fields of About.Details, unless the report has one of that name.
func (r Report) MarshalJSON() ([]byte, error) {
	type plain Report
	own, err := json.Marshal(plain(r))
	if err != nil || r.details == nil {
		return own, err
	}
	var fields, taken map[string]json.RawMessage
	if err := cmp.Or(json.Unmarshal(r.details, &fields), json.Unmarshal(own, &taken)); err != nil {
		return nil, err
	}
	if maps.DeleteFunc(fields, func(name string, _ json.RawMessage) bool { return taken[name] != nil }); len(fields) == 0 {
		return own, nil
	}
	details, err := json.Marshal(fields)
	return append(append(bytes.TrimSuffix(details, []byte("}")), ','), own[1:]...), err
}

func (r Report) savePlots(f *folder.Folder) error {
	png, svg, err := r.comparison().Plot()
	if err != nil {
		return err
	}
	return cmp.Or(f.Save(folder.PNGFile, png), f.Save(folder.SVGFile, svg))
}

func (r Report) save(f *folder.Folder) error {
	page, pageErr := r.comparison().Page()
	table, tableErr := r.comparison().CSV()
	if err := cmp.Or(pageErr, tableErr); err != nil {
		return err
	}
	r.Folder = "" // it may move
	return cmp.Or(f.SaveJSON(folder.SummaryFile, r), f.Save(folder.CSVFile, table), f.Save(folder.PageFile, page), r.savePlots(f))
}

// RebuildOptions are those of [Rebuild].
type RebuildOptions struct {
	// Baseline is the recipe that gaps are measured from. The default is the study's own.
	Baseline string
}

// Rebuild makes a comparison's summary, plots and page again from the files in its folder. It trains nothing.
func Rebuild(path string, options RebuildOptions) (_ *Report, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%q is not a folder: give the one that a comparison wrote", path)
	}
	f, err := folder.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	read, current := f.ReadRelease, f.HasStudy()
	if current {
		read = f.ReadStudy
	}
	study, runs, err := read()
	switch {
	case err != nil:
		return nil, err
	case len(runs) == 0 && current:
		return nil, fmt.Errorf("no run has ended in %q yet: go on with the comparison, and Options.Resume", path)
	case len(runs) == 0:
		return nil, fmt.Errorf("%q holds no comparison: give the folder that one wrote", path)
	}
	baseline, err := findBaseline(study.Recipes, options.Baseline, study.Baseline)
	if err != nil {
		return nil, err
	}
	if !current {
		if err := f.Upgrade(study, runs); err != nil {
			return nil, err
		}
	}
	study.Baseline = baseline
	result := newReport(path, study, runs)
	return result, result.save(f)
}

// Wrote reports whether path is a file that some study wrote, whole or in part: one of its
// own, or of the Options.Files given. A program that reads a folder as data should skip those.
func Wrote(path string, files ...string) bool { return folder.Wrote(path, files...) }
