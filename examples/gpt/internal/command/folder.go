package command

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/resume"
	"github.com/octocoral-ml/octocoral/model"
)

// runsFolder holds the folders of commands that were given no --out.
const runsFolder = "runs"

const weightsFile, metricsFile = "model.safetensors", "metrics.jsonl"

// trainFiles are what train adds to a study's. The checkpoint is the last to be removed:
// with it, all the others can be made again.
var trainFiles = append(model.Files(), resume.FileName)

// trainFilesIn leaves out the model that this command starts from, which stays until a trained one replaces it.
func (s *setup) trainFilesIn(folder string) []string {
	if s.modelIsIn(folder) {
		return []string{resume.FileName}
	}
	return trainFiles
}

// newFolder creates the first of runs/COMMAND-1, runs/COMMAND-2 and so on that does not exist.
func newFolder(command string) (path string, err error) {
	err = os.MkdirAll(runsFolder, 0o777)
	for number := 1; err == nil; number++ {
		path = filepath.Join(runsFolder, fmt.Sprintf("%s-%d", command, number))
		if err = os.Mkdir(path, 0o777); err == nil {
			return path, nil
		} else if errors.Is(err, fs.ErrExist) {
			err = nil
		}
	}
	return "", fmt.Errorf("%w: give --out a folder that can be written, on a disk with room", err)
}

// latestFolder returns the one of newFolder's folders whose metrics were written
// last, or "". Numbers are reused, so the highest need not be the latest.
func latestFolder(command string) (latest string) {
	var written time.Time
	entries, _ := os.ReadDir(runsFolder) // what cannot be read holds no run
	for _, entry := range entries {
		path := filepath.Join(runsFolder, entry.Name())
		info, err := os.Stat(filepath.Join(path, metricsFile))
		if err == nil && strings.HasPrefix(entry.Name(), command+"-") && !info.ModTime().Before(written) {
			latest, written = path, info.ModTime()
		}
	}
	return latest
}

func holds(folder, name string) bool {
	_, err := os.Lstat(filepath.Join(folder, name))
	return err == nil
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
