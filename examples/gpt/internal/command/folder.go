package command

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/report"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/resume"
	"github.com/octocoral-ml/octocoral/model"
)

// runsFolder holds the folders of commands that were given no --out.
const runsFolder = "runs"

// What train adds to the report's files. The checkpoint is the last to be removed:
// with it, all the others can be made again.
var (
	modelFiles = model.Files()
	trainFiles = append(slices.Clip(modelFiles), resume.FileName)
)

const weightsFile = "model.safetensors"

// errOccupied is in the error that keeps an earlier run from being replaced.
var errOccupied = errors.New("choose another --out, or pass --overwrite")

// openFolder takes out, or else a new folder named after the command, from other commands.
func (s *study) openFolder(command, out string) (err error) {
	if out == "" {
		s.folder, err = report.NewFolder(filepath.Join(runsFolder, command))
	} else {
		s.folder, err = report.OpenFolder(out)
	}
	if err == nil && s.folder.Unlocked != nil {
		s.notify("%s cannot be locked (%v), so nothing keeps a second command out of it", s.folder.Path, s.folder.Unlocked)
	}
	return err
}

// beginFolder is openFolder for a new run. files are those that the command adds to the report's.
func (s *study) beginFolder(origin report.Origin, flags RunFlags, files ...string) error {
	if err := s.openFolder(origin.Command, flags.Out); err != nil {
		return err
	}
	replacesModel := s.modelIsIn(flags.Out) && slices.Contains(files, weightsFile)
	switch occupant := s.folder.Occupant(files...); {
	case !flags.Overwrite && replacesModel:
		return fmt.Errorf("%q is the --model folder, so training would replace the source model: %w", s.folder.Path, errOccupied)
	case !flags.Overwrite && occupant != "":
		return fmt.Errorf("%q already holds %s: %w", s.folder.Path, occupant, errOccupied)
	case !flags.Overwrite:
		s.folder.Begin(origin)
		return nil
	case replacesModel:
		s.notify("the trained model will replace the source model in %s", s.folder.Path)
	}
	// An earlier run of either command goes whole, but the model that this one starts from stays.
	stale := slices.Clone(files)
	if s.folder.HasMetrics() {
		stale = slices.Insert(stale, 0, report.PageFile)
	}
	if s.folder.Holds(resume.FileName) {
		stale = append(stale, trainFiles...)
	}
	if s.modelIsIn(flags.Out) {
		stale = slices.DeleteFunc(stale, func(name string) bool { return slices.Contains(modelFiles, name) })
	}
	s.folder.Begin(origin, stale...)
	return nil
}

// modelIsIn reports whether --model's weights are a folder's, under any name.
func (s *setup) modelIsIn(folder string) bool { return isIn(s.source, folder) }

func isIn(source model.Source, folder string) bool {
	same := func(name string) bool {
		own, _ := os.Stat(filepath.Join(source.Folder, name))
		theirs, _ := os.Stat(filepath.Join(folder, name))
		return os.SameFile(own, theirs)
	}
	return source.Folder != "" && folder != "" && (same(".") || same(weightsFile))
}

func originOf(command string, settings []resume.Setting) report.Origin {
	origin := report.Origin{Command: command, Settings: map[string]string{}}
	for _, setting := range settings {
		origin.Settings[setting.Flag] = setting.Value
	}
	return origin
}
