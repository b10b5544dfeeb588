package folder

import (
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io/fs"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/octocoral-ml/octocoral/study/internal/report"
)

// The first release's gpt compare wrote no study.json and no results. Its losses are in the
// metrics, and all else is only on its page, whose markup is fixed and has every text escaped.
var (
	pageTitle   = regexp.MustCompile(`<h1>([^<]*)</h1>`)
	pageCommand = regexp.MustCompile(`<pre>([^<]*)</pre>`)
	pageFact    = regexp.MustCompile(`<dt>([^<]*)</dt><dd>([^<]*)</dd>`)
	pageRun     = regexp.MustCompile(`<th scope="row">[^<]*</th><td data-label="optimizer">([^<]*)<.*"ms/step">([^<]*)<.*"peak GiB">([^<]*)<.*"status">(\w+)`)
	pageError   = regexp.MustCompile(`<p class="note"><b>[^<]*, seed \d+:</b> ([^<]*)</p>`)

	// detailsOfFact finds the fields of the JSON result. The count of parameters is only there rounded.
	detailsOfFact = map[string]*regexp.Regexp{
		"Device":   regexp.MustCompile(`^(?P<device>\S+) \((?P<device_model>.*)\)$`),
		"Ranks":    regexp.MustCompile(`^(?P<ranks>\d+), over (?P<transport>\w+)`),
		"Model":    regexp.MustCompile(`^(?P<model>.*): (?P<millions>[\d.]+)M parameters; (?P<dimensions>layers.* context (?P<context>\d+)),`),
		"Data":     regexp.MustCompile(`^(?P<data>.*), \d+ tokens with a unigram entropy of (?P<unigram_entropy>[\d.]+) nats; .* (?P<val_rows>\d+) to validate on$`),
		"Training": regexp.MustCompile(`batch (?P<batch>\d+), accumulate (?P<accumulate>\d+)`),
		"Solver":   regexp.MustCompile(`^(?P<solver>\w+),`),
	}
)

// ReadRelease is ReadStudy for a folder that has no study.json. It returns no runs if that is no comparison's.
func (f *Folder) ReadRelease() (s Study, runs []report.Run, err error) {
	if f.Holds(resultsFile) {
		return s, nil, fmt.Errorf("%q has a %s, but not the %s that goes with it: copy that file there too, or move the results away", f.Path, resultsFile, studyFile)
	}
	find := func(key runKey) *report.Run {
		i := slices.IndexFunc(runs, func(r report.Run) bool { return key == runKey{r.Recipe, r.Seed} })
		if i < 0 {
			return nil
		}
		return &runs[i]
	}
	err = f.readMetrics(func(key runKey) *report.Run {
		if find(key) == nil && key.recipe != "" && len(runs) < MostRuns {
			runs = append(runs, report.NewRun(key.recipe, key.seed))
		}
		return find(key)
	})
	if err == nil {
		err = f.readCasts(find)
	}
	if err != nil {
		return s, nil, err
	}
	settle(runs)
	markNotFinite(runs)
	s = Study{Baseline: "bf16", About: report.About{Title: "A comparison"}}
	for _, recipe := range report.Recipes(runs) {
		s.Recipes = append(s.Recipes, Recipe{Text: recipe})
	}
	err = f.readAll(PageFile, func(page []byte) error { return s.readPage(string(page), runs) })
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return s, runs, err
	case len(runs) < 2: // as train leaves
		return s, nil, nil
	}
	return s, runs, nil // of a comparison that was killed
}

// Upgrade saves what ReadRelease returned, before a new page replaces the only record of it.
func (f *Folder) Upgrade(s Study, runs []report.Run) error {
	if err := f.WriteResults(runs); err != nil {
		return err
	}
	return f.WriteStudy(s)
}

// settle gives runs the figures of their histories, and the status that those show.
func settle(runs []report.Run) {
	steps := 0
	for i := range runs {
		run, history := &runs[i], runs[i].History
		run.History, run.Curve = nil, report.CurveOf(history)
		for _, line := range history {
			report.AddStep(run, line)
		}
		unvalidated := math.IsNaN(float64(run.ValLoss))
		if steps = max(steps, run.Steps); i == len(runs)-1 && (unvalidated || run.Steps < steps) {
			run.Status = report.Interrupted
		} else if unvalidated {
			run.Status = report.Diverged
		}
	}
}

// markNotFinite is for telemetry that has no not_finite. A narrow cast with no SNR, in a step that was skipped, met a NaN.
func markNotFinite(runs []report.Run) {
	for _, run := range runs {
		for i, c := range run.Casts {
			skipped := c.Step >= 1 && c.Step <= len(run.History) && math.IsNaN(float64(run.History[c.Step-1].Loss))
			if skipped && math.IsInf(float64(c.SNR), 1) && c.Format != "BF16" && c.Format != "FP32" {
				run.Casts[i].SNR, run.Casts[i].NotFinite = report.Missing(), true
			}
		}
	}
}

// findAll returns the texts of each match's groups.
func findAll(pattern *regexp.Regexp, page string) (matches [][]string) {
	for _, match := range pattern.FindAllStringSubmatch(page, -1) {
		for i := range match {
			match[i] = html.UnescapeString(match[i])
		}
		matches = append(matches, match[1:])
	}
	return matches
}

func (s *Study) readPage(page string, runs []report.Run) error {
	_, setting, _ := strings.Cut(page, `<section id="setting">`)
	titles, commands, rows, failures := findAll(pageTitle, page), findAll(pageCommand, setting), findAll(pageRun, page), findAll(pageError, page)
	if len(titles) != 1 || len(commands) != 1 {
		return errors.New("it is not the page of a comparison: move it away, as the report would replace it")
	}
	s.Title, s.Commands = titles[0][0], commands[0]
	found, gemms := map[string]string{"ranks": "1", "solver": "adamw"}, []string{}
	for _, fact := range findAll(pageFact, setting) {
		if strings.HasPrefix(fact[0], "GEMMs of ") {
			gemms = append(gemms, fact[1])
			continue
		}
		s.Facts = append(s.Facts, report.Fact{Name: fact[0], Value: fact[1]})
		if pattern := detailsOfFact[fact[0]]; pattern != nil {
			for i, text := range pattern.FindStringSubmatch(fact[1]) {
				found[pattern.SubexpNames()[i]] = text
			}
		}
	}
	// The page lists runs and recipes in the order of the metrics.
	for i := range min(len(rows), len(runs)) {
		run, row := &runs[i], rows[i]
		run.Optimizer, run.MsPerStep, run.PeakGiB, run.Status = row[0], figure(row[1]), figure(row[2]), report.Status(row[3])
		if run.Status == report.Diverged && len(failures) > 0 {
			run.Error, failures = failures[0][0], failures[1:]
		}
	}
	for i := range runs {
		if n := slices.Index(s.Recipes, Recipe{Text: runs[i].Recipe}); n < len(gemms) {
			runs[i].GEMMs, runs[i].Emulated = gemms[n], strings.Contains(gemms[n], "emulated")
		}
		runs[i].DeviceModel = found["device_model"]
	}
	return s.describe(found)
}

// figure is missing where the page has a dash.
func figure(text string) report.Number {
	value, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return report.Missing()
	}
	return report.Number(value)
}

// describe takes in what detailsOfFact found.
func (s *Study) describe(found map[string]string) (err error) {
	details, numbers := map[string]any{}, map[string]float64{}
	for _, name := range []string{"model", "device", "device_model", "solver", "transport", "data"} {
		if found[name] != "" {
			details[name] = found[name]
		}
	}
	for _, name := range []string{"context", "batch", "accumulate", "ranks", "unigram_entropy", "val_rows"} {
		if number, err := strconv.ParseFloat(found[name], 64); err == nil {
			details[name], numbers[name] = number, number
		}
	}
	if found["dimensions"] != "" {
		s.Title += fmt.Sprintf(" (%s)", found["dimensions"])
	}
	millions, _ := strconv.ParseFloat(found["millions"], 64) // 0 stands for not known
	s.Entropy, s.Parameters = numbers["unigram_entropy"], int(math.Round(millions*1e6))
	s.TokensPerStep = int(numbers["context"] * numbers["batch"] * numbers["accumulate"] * numbers["ranks"])
	s.Details, err = json.Marshal(details)
	return err
}
