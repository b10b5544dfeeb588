package folder

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// The names of a folder's files.
const (
	metricsFile   = "metrics.jsonl"
	telemetryFile = "telemetry.jsonl"
	studyFile     = "study.json"
	resultsFile   = "results.jsonl"
	PNGFile       = "loss.png"
	SVGFile       = "loss.svg"
	PageFile      = "report.html"
	SummaryFile   = "summary.json"
	CSVFile       = "summary.csv"
)

// ComparisonFiles are those that a single run does not write. The results come first, and so are the first to be removed.
var ComparisonFiles = []string{resultsFile, PageFile, SummaryFile, CSVFile}

// Folder is a folder that one process has taken. Only files of its own names are ever touched.
type Folder struct {
	Path string
	// Unlocked is why other commands cannot be kept out, on a file system without locks.
	Unlocked error
	// metrics carries the lock, which therefore ends with the process, however that ends.
	metrics *os.File
	size    int64 // of the metrics' whole lines
	// madeFolder and madeMetrics say what Close takes away again, if it is still empty.
	madeFolder, madeMetrics bool
}

// Open creates a folder if need be, and refuses one that another command has open.
func Open(path string) (*Folder, error) {
	if err := checkEventsFolder(path); err != nil {
		return nil, err
	}
	f := &Folder{Path: path, madeFolder: !exists(path)}
	f.madeMetrics = !f.Holds(metricsFile)
	if err := os.MkdirAll(path, 0o777); err != nil {
		return nil, unwritable(err)
	}
	if err := f.take(); err != nil {
		return nil, err
	}
	return f, nil
}

var errLocked = errors.New("the file is locked")

// take opens the metrics, and locks them.
func (f *Folder) take() error {
	file, err := os.OpenFile(f.pathOf(metricsFile), os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return unwritable(err)
	}
	f.Unlocked = lock(file)
	// The command that held the lock may have removed the file before it let go.
	opened, _ := file.Stat()
	if named, _ := os.Stat(file.Name()); errors.Is(f.Unlocked, errLocked) || !os.SameFile(opened, named) {
		return errors.Join(fmt.Errorf("%q is in use by another command: wait for that to end, or give Options.Folder another", f.Path), file.Close())
	}
	f.metrics = file
	return nil
}

func (f *Folder) pathOf(name string) string { return filepath.Join(f.Path, name) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// HasMetrics reports whether some run has recorded a step in the folder.
func (f *Folder) HasMetrics() bool {
	info, err := f.metrics.Stat()
	return err != nil || info.Size() > 0
}

// Result returns the first of the plots, which a run writes when it ends, or of the others,
// that the folder holds. It is "" if there is none.
func (f *Folder) Result(others ...string) string {
	names := append([]string{PNGFile, SVGFile}, others...)
	if at := slices.IndexFunc(names, f.Holds); at >= 0 {
		return names[at]
	}
	return ""
}

// Occupant is Result for all that a run writes, with the metrics first.
func (f *Folder) Occupant(others ...string) string {
	if f.HasMetrics() {
		return metricsFile
	}
	return f.Result(slices.Concat(others, []string{studyFile, telemetryFile}, f.heldEvents(), f.heldCheckpoints())...)
}

// Holds reports whether the folder has an entry of that name.
func (f *Folder) Holds(name string) bool { return exists(f.pathOf(name)) }

// Clear removes an earlier run or comparison, and then the stale files in order.
func (f *Folder) Clear(stale ...string) error {
	var names []string
	if f.HasMetrics() || f.HasStudy() {
		names = ComparisonFiles
	}
	err := f.remove(slices.Concat(names, f.heldCheckpoints(), f.heldEvents(), []string{PNGFile, SVGFile, telemetryFile}, stale)...)
	if f.size = 0; err == nil {
		err = cmp.Or(f.metrics.Truncate(0), f.remove(studyFile, originFile))
	}
	return unwritable(err)
}

// remove takes away the files that exist, and any subfolder that this leaves empty.
func (f *Folder) remove(names ...string) error {
	for _, name := range names {
		if err := os.Remove(f.pathOf(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if parent := filepath.Dir(name); parent != "." {
			if rest, err := os.ReadDir(f.pathOf(parent)); err == nil && len(rest) == 0 {
				_ = os.Remove(f.pathOf(parent)) // an empty folder misleads no one
			}
		}
	}
	return nil
}

// glob names the files that match.
func (f *Folder) glob(pattern string) []string {
	names, _ := fs.Glob(os.DirFS(f.Path), pattern) // only a bad pattern fails
	for i, name := range names {
		names[i] = filepath.FromSlash(name)
	}
	return names
}

// Save gives a file its whole content, or leaves it as it was.
func (f *Folder) Save(name string, content []byte) error {
	partial := f.pathOf("." + name + ".partial")
	err := writeSynced(partial, os.O_TRUNC, content)
	if err == nil {
		err = os.Rename(partial, f.pathOf(name))
	}
	if err != nil {
		_ = os.Remove(partial) // if it stays, the next Save takes it over
	}
	return unwritable(err)
}

func writeSynced(path string, flag int, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return cmp.Or(err, file.Sync(), file.Close())
}

// unwritable adds the mend to an error, if there is one.
func unwritable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: give Options.Folder a folder that can be written, on a disk with room", err)
}

// Close lets other commands in. A command that recorded no step leaves nothing behind.
func (f *Folder) Close() error {
	if !f.madeMetrics || f.HasMetrics() {
		return f.metrics.Close()
	}
	// The file goes while it is locked, except on Windows, which removes no open one.
	early := os.Remove(f.metrics.Name())
	err := f.metrics.Close()
	if early != nil {
		err = errors.Join(err, os.Remove(f.metrics.Name()))
	}
	if f.madeFolder {
		_ = os.Remove(f.Path) // it stays if it has gained a file
	}
	return err
}
