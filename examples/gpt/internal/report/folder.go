package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// The files that every training command writes.
const (
	metricsFile = "metrics.jsonl"
	pngFile     = "loss.png"
	svgFile     = "loss.svg"
)

// Folder is where a command writes. Only files of its own names are ever touched.
type Folder struct {
	Path    string
	metrics *os.File
	used    bool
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

// OpenFolder creates a folder if need be. Unless told to overwrite, it refuses one
// that holds any of the report's files, or of the others that the caller will write.
func OpenFolder(path string, overwrite bool, others ...string) (*Folder, error) {
	flags := os.O_WRONLY | os.O_CREATE | os.O_TRUNC
	if !overwrite {
		flags |= os.O_EXCL // of two commands that start together, one loses
		for _, name := range append([]string{metricsFile, pngFile, svgFile}, others...) {
			if _, err := os.Lstat(filepath.Join(path, name)); err == nil {
				return nil, fmt.Errorf("%q already holds %s: choose another --out, or pass --overwrite", path, name)
			}
		}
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

func unwritable(err error) error {
	return fmt.Errorf("%w: give --out a folder that can be written", err)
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
func (f *Folder) Record(line Metrics) error {
	f.used = true
	if err := json.NewEncoder(f.metrics).Encode(line); err != nil {
		return unwritable(err)
	}
	return nil
}

// Close closes metrics.jsonl. It removes an empty one, so that a command that failed
// before its first step, as for want of memory, can be tried again in the same folder.
func (f *Folder) Close() error {
	if err := f.metrics.Close(); err != nil || f.used {
		return err
	}
	return os.Remove(f.metrics.Name())
}
