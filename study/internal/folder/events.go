package folder

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/octocoral-ml/octocoral/study/internal/report"
	"github.com/octocoral-ml/octocoral/study/internal/tfevents"
)

// TensorBoard takes each folder for a run, and reads the files with "tfevents" in their names.
const (
	eventsFolder = "tensorboard"
	eventsFile   = "events.out.tfevents.gpt"
)

// Events is the file of a run under way, which gets each step as it ends.
type Events struct {
	file *os.File
	// casts is how many of the run's have been written.
	casts int
}

func eventsName(run report.Run) string {
	return filepath.Join(eventsFolder, portableName(run.Recipe, run.Seed), eventsFile)
}

// OpenEvents makes a run's file hold its history, and no later step. Steps that are there
// keep their wall times. The file stays the same one, as TensorBoard may have it open.
func (f *Folder) OpenEvents(run report.Run) (*Events, error) {
	path := f.pathOf(eventsName(run))
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, unwritable(err)
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, unwritable(err)
	}
	e, wanted := &Events{file: file}, []tfevents.Event{tfevents.Header()}
	for _, line := range run.History {
		wanted = append(wanted, e.eventsOf(line, run.Casts)...)
	}
	if err := e.rewind(wanted); err != nil {
		return nil, errors.Join(unwritable(err), file.Close())
	}
	return e, nil
}

func (e *Events) rewind(wanted []tfevents.Event) error {
	held, err := io.ReadAll(e.file)
	if err != nil {
		return err
	}
	count, size := tfevents.Match(held, wanted)
	if err := e.file.Truncate(int64(size)); err != nil {
		return err
	}
	if _, err := e.file.Seek(int64(size), io.SeekStart); err != nil {
		return err
	}
	_, err = e.file.Write(tfevents.Append(nil, time.Now(), wanted[count:]...))
	return err
}

// Add writes the run's latest step, in one call, so that a kill tears no record.
func (e *Events) Add(run report.Run) error {
	_, err := e.file.Write(tfevents.Append(nil, time.Now(), e.eventsOf(run.History[len(run.History)-1], run.Casts)...))
	return unwritable(err)
}

// Close closes the file.
func (e *Events) Close() error { return unwritable(e.file.Close()) }

// eventsOf puts the validation last, as a run that goes on may have to add it.
func (e *Events) eventsOf(line report.Metrics, casts []report.Cast) []tfevents.Event {
	events := []tfevents.Event{tfevents.Step(line.Step, scalar("loss", line.Loss), scalar("lr", line.Rate), scalar("grad_norm", line.GradNorm))}
	for ; e.casts < len(casts) && casts[e.casts].Step <= line.Step; e.casts++ {
		c := casts[e.casts]
		place := "/" + c.Tensor + "/" + c.Layer
		events = append(events, tfevents.Step(c.Step, scalar("amax"+place, c.Amax), scalar("scale"+place, c.Scale),
			scalar("flushed"+place, c.Flushed), scalar("saturated"+place, c.Saturated), scalar("snr_db"+place, c.SNR)))
	}
	if line.ValLoss != nil {
		events = append(events, tfevents.Step(line.Step, scalar("val_loss", *line.ValLoss)))
	}
	return events
}

// scalar has NaN where the JSON has null.
func scalar(tag string, figure report.Number) tfevents.Scalar {
	return tfevents.Scalar{Tag: tag, Value: float32(report.NumberOf(float64(figure)))}
}

// RemoveOtherEvents leaves only one run's.
func (f *Folder) RemoveOtherEvents(run report.Run) error {
	return unwritable(f.remove(slices.DeleteFunc(f.heldEvents(), func(name string) bool { return name == eventsName(run) })...))
}

// heldEvents names the event files of ours that a folder holds.
func (f *Folder) heldEvents() []string { return f.glob(eventsFolder + "/*,seed=*/" + eventsFile) }

// checkEventsFolder finds before a run what would keep its events from being written.
func checkEventsFolder(path string) error {
	if info, err := os.Stat(filepath.Join(path, eventsFolder)); err == nil && !info.IsDir() {
		return fmt.Errorf("%q holds a file named %s, where a folder must go: move it, or give Options.Folder another", path, eventsFolder)
	}
	return nil
}

var unportable = regexp.MustCompile(`[^a-z0-9.,=_-]`)

// portableName is a name that any file system takes, such as "fp4,k=2,seed=1". Where
// some of the recipe is lost, a checksum keeps it apart from others.
func portableName(recipe string, seed uint64) string {
	const longest = 120
	plain := strings.ReplaceAll(recipe, ":", ",")
	name := unportable.ReplaceAllString(plain, "_")
	if name != plain || len(name) > longest {
		name = fmt.Sprintf("%.*s-%08x", longest, name, crc32.ChecksumIEEE([]byte(recipe)))
	}
	return fmt.Sprintf("%s,seed=%d", name, seed)
}
