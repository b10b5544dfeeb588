package report

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// The files that every training command writes.
const (
	metricsFile = "metrics.jsonl"
	pngFile     = "loss.png"
	svgFile     = "loss.svg"
)

// ErrOccupied is in the error that keeps an earlier run from being replaced.
var ErrOccupied = errors.New("choose another --out, or pass --overwrite")

// Folder is where a command writes. Only files of its own names are ever touched.
type Folder struct {
	Path    string
	metrics *os.File
	size    int64 // of the metrics' whole lines
	// hasEvents is set once those of earlier runs are gone.
	hasEvents bool
}

// NewFolder creates the first of PREFIX-1, PREFIX-2 and so on that does not exist.
func NewFolder(prefix string) (*Folder, error) {
	if err := os.MkdirAll(filepath.Dir(prefix), 0o777); err != nil {
		return nil, unwritable(err)
	}
	for number := 1; ; number++ {
		path := fmt.Sprintf("%s-%d", prefix, number)
		if err := os.Mkdir(path, 0o777); !errors.Is(err, fs.ErrExist) {
			return OpenFolder(path, false)
		}
	}
}

// LatestFolder returns the one of NewFolder's folders whose metrics were written
// last, or "". Numbers are reused, so the highest need not be the latest.
func LatestFolder(prefix string) (latest string) {
	var written time.Time
	entries, _ := os.ReadDir(filepath.Dir(prefix)) // what cannot be read holds no run
	for _, entry := range entries {
		path := filepath.Join(filepath.Dir(prefix), entry.Name())
		info, err := os.Stat(filepath.Join(path, metricsFile))
		if err == nil && strings.HasPrefix(path, prefix+"-") && !info.ModTime().Before(written) {
			latest, written = path, info.ModTime()
		}
	}
	return latest
}

// OpenFolder creates a folder if need be. Unless told to overwrite, it refuses one
// that holds any of the report's files, or of the others that the caller will write.
func OpenFolder(path string, overwrite bool, others ...string) (*Folder, error) {
	flags := os.O_WRONLY | os.O_CREATE | os.O_TRUNC
	if !overwrite {
		flags |= os.O_EXCL // of two commands that start together, one loses
		if name := firstHeld(path, slices.Concat([]string{metricsFile, pngFile, svgFile}, others, []string{TelemetryFile}, heldEvents(path))...); name != "" {
			return nil, fmt.Errorf("%q already holds %s: %w", path, name, ErrOccupied)
		}
	}
	f, err := openFolder(path, flags)
	if err != nil {
		return nil, err
	}
	// An earlier run's telemetry goes with its metrics, whether or not this command has any.
	if err := f.WriteTelemetry(nil); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// ReopenFolder opens the folder of a run that goes on. It changes nothing until Rewind.
func ReopenFolder(path string) (*Folder, error) { return openFolder(path, os.O_WRONLY|os.O_CREATE) }

// Abandoned reports whether a run began in a folder, and wrote nothing but metrics:
// no plot, and none of the other files.
func Abandoned(path string, others ...string) bool {
	return firstHeld(path, metricsFile) != "" && firstHeld(path, append([]string{pngFile, svgFile}, others...)...) == ""
}

func firstHeld(path string, names ...string) string {
	for _, name := range names {
		if _, err := os.Lstat(filepath.Join(path, name)); err == nil {
			return name
		}
	}
	return ""
}

func openFolder(path string, flags int) (*Folder, error) {
	if err := checkEventsFolder(path); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(path, 0o777); err != nil {
		return nil, unwritable(err)
	}
	metrics, err := os.OpenFile(filepath.Join(path, metricsFile), flags, 0o666)
	if err != nil {
		return nil, unwritable(err)
	}
	return &Folder{Path: path, metrics: metrics}, nil
}

// save writes a whole file, by its name within the folder.
func (f *Folder) save(name string, content []byte) error {
	path := filepath.Join(f.Path, name)
	err := os.MkdirAll(filepath.Dir(path), 0o777)
	if err == nil {
		err = os.WriteFile(path, content, 0o666)
	}
	if err != nil {
		return unwritable(err)
	}
	return nil
}

func unwritable(err error) error {
	return fmt.Errorf("%w: give --out a folder that can be written, on a disk with room", err)
}

// Metrics is a line of metrics.jsonl. It has no timing, so one seed gives one file.
type Metrics struct {
	Recipe   string `json:"recipe"`
	Seed     uint64 `json:"seed"`
	Step     int    `json:"step"`
	Loss     Number `json:"loss"`
	Rate     Number `json:"lr"`
	GradNorm Number `json:"grad_norm"`
	// ValLoss is there only for a step that validation followed.
	ValLoss *Number `json:"val_loss,omitempty"`
}

// Record appends a line at once, so that it can be watched, and survives a crash.
func (f *Folder) Record(line Metrics) error { return f.write(line) }

// Rewind makes the lines all that the metrics hold.
func (f *Folder) Rewind(lines []Metrics) error {
	f.size = 0
	if err := f.write(lines...); err != nil {
		return err
	}
	return f.metrics.Truncate(f.size)
}

func (f *Folder) write(lines ...Metrics) error {
	var text bytes.Buffer
	for _, line := range lines {
		if err := json.NewEncoder(&text).Encode(line); err != nil {
			return err
		}
	}
	if _, err := f.metrics.WriteAt(text.Bytes(), f.size); err != nil {
		// A full disk must not leave half a line.
		return errors.Join(unwritable(err), f.metrics.Truncate(f.size))
	}
	f.size += int64(text.Len())
	return nil
}

// Close closes metrics.jsonl. It removes an empty one, so that a command that failed
// before its first step, as for want of memory, can be tried again in the same folder.
func (f *Folder) Close() error {
	info, err := f.metrics.Stat()
	if err = errors.Join(err, f.metrics.Close()); err != nil || info.Size() > 0 {
		return err
	}
	return os.Remove(f.metrics.Name())
}
