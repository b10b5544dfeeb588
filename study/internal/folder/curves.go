package folder

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"

	"github.com/octocoral-ml/octocoral/study/internal/report"
)

// castLine is a line of telemetry.jsonl.
type castLine struct {
	Recipe string `json:"recipe"`
	Seed   uint64 `json:"seed"`
	report.Cast
}

func appendCasts(text []byte, run report.Run) []byte {
	for _, cast := range run.Casts {
		text = appendLines(text, castLine{run.Recipe, run.Seed, cast})
	}
	return text
}

// Record appends lines to the metrics at once, so that they can be watched, and survive a crash.
func (f *Folder) Record(lines ...report.Metrics) error {
	text := appendLines(nil, lines...)
	if _, err := f.metrics.WriteAt(text, f.size); err != nil {
		// A full disk must not leave half a line.
		return errors.Join(unwritable(err), f.metrics.Truncate(f.size))
	}
	f.size += int64(len(text))
	return nil
}

// EndCurves appends a run's casts, and makes its curves outlast a power cut.
func (f *Folder) EndCurves(run report.Run) error {
	err := f.metrics.Sync()
	if err == nil && len(run.Casts) > 0 {
		err = writeSynced(f.pathOf(telemetryFile), os.O_APPEND, appendCasts(nil, run))
	}
	return unwritable(err)
}

// SetCurves makes the metrics and the telemetry hold the runs' lines, in order, and no others.
func (f *Folder) SetCurves(runs []report.Run) error {
	var metrics, casts []byte
	for _, run := range runs {
		metrics, casts = appendLines(metrics, run.History...), appendCasts(casts, run)
	}
	if err := f.setMetrics(metrics); err != nil {
		return err
	}
	if len(casts) == 0 {
		return unwritable(f.remove(telemetryFile))
	}
	return f.Save(telemetryFile, casts)
}

// setMetrics only cuts the file where that is enough, which needs no room and keeps its readers.
func (f *Folder) setMetrics(text []byte) error {
	f.size = int64(len(text))
	held := make([]byte, len(text))
	if n, _ := f.metrics.ReadAt(held, 0); bytes.Equal(held[:n], text) {
		return unwritable(f.metrics.Truncate(f.size))
	}
	// The old file keeps its lock until the new one has one, except on Windows, which replaces no open file.
	old := f.metrics
	if runtime.GOOS == "windows" {
		_ = old.Close() // nothing more is wanted of it
	}
	if err := f.Save(metricsFile, text); err != nil {
		return err
	}
	if err := f.take(); err != nil {
		return err
	}
	_ = old.Close()
	return nil
}

// runKey tells a study's runs apart.
type runKey struct {
	recipe string
	seed   uint64
}

// readMetrics adds each line to the history of the run that find returns, if any.
func (f *Folder) readMetrics(find func(runKey) *report.Run) error {
	return dispensable(f.readLines(metricsFile, true, func(text []byte) error {
		var line report.Metrics
		if err := json.Unmarshal(text, &line); err != nil {
			return err
		}
		if run := find(runKey{line.Recipe, line.Seed}); run != nil {
			if next := len(run.History) + 1; line.Step != next {
				return fmt.Errorf("it has step %d of its run, where step %d is due", line.Step, next)
			}
			run.History = append(run.History, line)
		}
		return nil
	}))
}

// readCasts is readMetrics for the telemetry.
func (f *Folder) readCasts(find func(runKey) *report.Run) error {
	return dispensable(f.readLines(telemetryFile, true, func(text []byte) error {
		var line castLine
		if err := json.Unmarshal(text, &line); err != nil {
			return err
		}
		if run := find(runKey{line.Recipe, line.Seed}); run != nil {
			run.Casts = append(run.Casts, report.Settled(line.Cast))
		}
		return nil
	}))
}

func dispensable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: mend it, or move the file away: a study's results do not depend on it", err)
}

// OtherRun returns the first line of the metrics that is of another recipe or seed.
func (f *Folder) OtherRun(recipe string, seed uint64) (report.Metrics, bool) {
	lines := json.NewDecoder(io.NewSectionReader(f.metrics, 0, math.MaxInt64))
	// A crash may have torn the last line.
	for line := (report.Metrics{}); lines.Decode(&line) == nil; {
		if line.Recipe != "" && (line.Recipe != recipe || line.Seed != seed) {
			return line, true
		}
	}
	return report.Metrics{}, false
}
