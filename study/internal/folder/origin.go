package folder

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// originFile has a single run's settings. It is written with the first line of the metrics,
// and so tells whose they are if the run was killed before it had saved anything else.
const originFile = ".origin.json"

// WriteOrigin records a single run's settings.
func (f *Folder) WriteOrigin(settings map[string]string) error {
	return f.SaveJSON(originFile, settings)
}

// Origin returns nil if there are no metrics, or no record of their settings.
func (f *Folder) Origin() (settings map[string]string, err error) {
	if !f.HasMetrics() {
		return nil, nil
	}
	if err := f.readJSON(originFile, &settings); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: it says whose run the folder holds, so remove it if the run is this one", err)
	}
	return settings, nil
}

// holdsARun reports whether a folder has a comparison's results, or metrics that start as ours do or are still empty.
func holdsARun(folder string) bool {
	if exists(filepath.Join(folder, studyFile)) && exists(filepath.Join(folder, resultsFile)) {
		return true
	}
	file, err := os.Open(filepath.Join(folder, metricsFile))
	if err != nil {
		return false
	}
	defer file.Close()
	const start = `{"recipe":`
	head, err := io.ReadAll(io.LimitReader(file, int64(len(start))))
	return err == nil && strings.HasPrefix(start, string(head))
}

// Wrote reports whether path is a file that some run wrote, whole or in part: one of
// ours, or of the others.
func Wrote(path string, others ...string) bool {
	name := filepath.Base(path)
	ours := func(own string) bool { return name == own || strings.HasPrefix(name, "."+own+".partial") }
	if parent := filepath.Dir(path); filepath.Base(parent) == checkpointsFolder && strings.Contains(name, ",seed=") {
		return holdsARun(filepath.Dir(parent))
	}
	names := slices.Concat([]string{metricsFile, PNGFile, SVGFile, telemetryFile, originFile, studyFile}, ComparisonFiles, others)
	return name == eventsFile || slices.ContainsFunc(names, ours) && holdsARun(filepath.Dir(path))
}
