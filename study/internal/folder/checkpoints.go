package folder

import (
	"os"
	"path/filepath"
	"slices"
)

// checkpointsFolder has a file for each run of a comparison that has not ended.
const checkpointsFolder = "checkpoints"

// CheckpointPath is where a comparison in that folder saves a run.
func CheckpointPath(folder, recipe string, seed uint64) string {
	return filepath.Join(folder, checkpointsFolder, checkpointName(recipe, seed))
}

// Checkpoints returns the paths of all that a folder holds.
func Checkpoints(folder string) (paths []string) {
	for _, name := range (&Folder{Path: folder}).glob(checkpointsFolder + "/*,seed=*.safetensors") {
		paths = append(paths, filepath.Join(folder, name))
	}
	return paths
}

func checkpointName(recipe string, seed uint64) string {
	return portableName(recipe, seed) + ".safetensors"
}

// PrepareCheckpoints makes the folder that they go in.
func (f *Folder) PrepareCheckpoints() error {
	return unwritable(os.MkdirAll(f.pathOf(checkpointsFolder), 0o777))
}

// RemoveCheckpoint removes a run's, with any that a kill left half written.
func (f *Folder) RemoveCheckpoint(recipe string, seed uint64) error {
	name := checkpointName(recipe, seed)
	partial := f.glob(checkpointsFolder + "/." + name + ".partial-*")
	return unwritable(f.remove(slices.Concat(partial, []string{filepath.Join(checkpointsFolder, name)})...))
}

func (f *Folder) heldCheckpoints() []string {
	return f.glob(checkpointsFolder + "/*,seed=*.safetensors*")
}
