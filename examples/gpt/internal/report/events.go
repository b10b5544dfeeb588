package report

import (
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/tfevents"
)

// TensorBoard takes each folder for a run, and reads the files with "tfevents" in their names.
const (
	eventsFolder = "tensorboard"
	eventsFile   = "events.out.tfevents.gpt"
)

// WriteEvents writes all of a run's steps for TensorBoard, so a resumed run's file is an
// unbroken one's. Its first call removes the events of any other runs, which the
// folder's metrics no longer hold.
func (f *Folder) WriteEvents(run Run) error {
	if len(run.History) == 0 {
		return nil
	}
	name := filepath.Join(eventsFolder, eventsRunName(run), eventsFile)
	if !f.hasEvents {
		if err := f.removeEventsBut(name); err != nil {
			return unwritable(err)
		}
		f.hasEvents = true
	}
	file, casts := tfevents.Header(), run.Casts
	for _, line := range run.History {
		scalars := []tfevents.Scalar{
			{Tag: "loss", Value: float32(line.Loss)}, {Tag: "lr", Value: float32(line.Rate)}, {Tag: "grad_norm", Value: float32(line.GradNorm)},
		}
		if line.ValLoss != nil {
			scalars = append(scalars, tfevents.Scalar{Tag: "val_loss", Value: float32(*line.ValLoss)})
		}
		file = tfevents.AppendStep(file, line.Step, scalars...)
		for ; len(casts) > 0 && casts[0].Step <= line.Step; casts = casts[1:] {
			file = tfevents.AppendStep(file, casts[0].Step, casts[0].scalars()...)
		}
	}
	return f.save(name, file)
}

// scalars have tags such as "snr_db/input/h.0.mlp.c_fc", and NaN where the JSON has null.
func (c Cast) scalars() []tfevents.Scalar {
	scalar := func(name string, figure Number) tfevents.Scalar {
		if !figure.known() {
			figure = Missing()
		}
		return tfevents.Scalar{Tag: name + "/" + c.Tensor + "/" + c.Layer, Value: float32(figure)}
	}
	return []tfevents.Scalar{
		scalar("amax", c.Amax), scalar("scale", c.Scale), scalar("flushed", c.Flushed), scalar("saturated", c.Saturated), scalar("snr_db", c.SNR),
	}
}

func (f *Folder) removeEventsBut(kept string) error {
	for _, name := range heldEvents(f.Path) {
		if name == kept {
			continue
		}
		path := filepath.Join(f.Path, name)
		if err := os.Remove(path); err != nil {
			return err
		}
		if rest, err := os.ReadDir(filepath.Dir(path)); err == nil && len(rest) == 0 {
			_ = os.Remove(filepath.Dir(path)) // an empty folder misleads no one
		}
	}
	return nil
}

// heldEvents names the event files of ours that a folder holds.
func heldEvents(path string) []string {
	names, _ := fs.Glob(os.DirFS(path), eventsFolder+"/*,seed=*/"+eventsFile) // only a bad pattern fails
	for i, name := range names {
		names[i] = filepath.FromSlash(name)
	}
	return names
}

// checkEventsFolder finds before a run what would keep its events from being written after it.
func checkEventsFolder(path string) error {
	if info, err := os.Stat(filepath.Join(path, eventsFolder)); err == nil && !info.IsDir() {
		return fmt.Errorf("%q holds a file named %s, where a folder must go: move it, or choose another --out", path, eventsFolder)
	}
	return nil
}

var unportable = regexp.MustCompile(`[^a-z0-9.,=_-]`)

// eventsRunName is a name that any file system takes, such as "fp4,k=2,seed=1". Where
// some of the recipe is lost, a checksum keeps it apart from others.
func eventsRunName(run Run) string {
	const longest = 120
	plain := strings.ReplaceAll(run.Recipe, ":", ",")
	name := unportable.ReplaceAllString(plain, "_")
	if name != plain || len(name) > longest {
		name = fmt.Sprintf("%.*s-%08x", longest, name, crc32.ChecksumIEEE([]byte(run.Recipe)))
	}
	return fmt.Sprintf("%s,seed=%d", name, run.Seed)
}
