package study

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/recipe"
	"github.com/octocoral-ml/octocoral/study/internal/folder"
	"github.com/octocoral-ml/octocoral/study/internal/report"
)

// A comparison's checkpoint is the trainer's snapshot, with the run's progress as JSON in one
// more tensor. So it needs no other file, and a folder may travel without its curves.
const (
	progressName             = "study.progress"
	versionKey, savedVersion = "study.version", "1"
	recipeKey, seedKey       = "study.recipe", "study.seed"
)

func writeCheckpoint(path string, job Job, p progress, tensors []checkpoint.Tensor, snapshot map[string]string) error {
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	metadata := map[string]string{versionKey: savedVersion, recipeKey: job.Plan.String(), seedKey: fmt.Sprint(job.Seed), checkpoint.ChecksumKey: ""}
	maps.Copy(metadata, snapshot)
	return checkpoint.Write(path, append(slices.Clip(tensors), checkpoint.Tensor{Name: progressName, DType: "U8", Shape: []int{len(text)}, Data: text}), metadata)
}

// openCheckpoint returns a file that the caller must close, of a run of that many steps.
func openCheckpoint(path string, steps int) (file *checkpoint.File, p *progress, err error) {
	if file, err = checkpoint.Open(path); err == nil {
		if p, err = readProgress(file, steps); err != nil {
			err = errors.Join(fmt.Errorf("%s %w", path, err), file.Close())
		}
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%w; or remove the file, and its run begins again", err)
	}
	return file, p, nil
}

func readProgress(file *checkpoint.File, steps int) (*progress, error) {
	if version := file.Metadata()[versionKey]; version != savedVersion {
		return nil, fmt.Errorf("has the %s %.20q, but this build reads %q: use the build that wrote it", versionKey, version, savedVersion)
	}
	var p progress
	text, err := file.Bytes(progressName)
	if err != nil || json.Unmarshal(text, &p) != nil || len(p.History) < 1 || len(p.History) > steps {
		return nil, fmt.Errorf("is corrupt, as its %s is not of a run of %d steps: copy it again", progressName, steps)
	}
	for i, cast := range p.Casts {
		p.Casts[i] = report.Settled(cast)
	}
	return &p, nil
}

// stoppedRuns returns those that have a checkpoint, though this call does not ask for them.
func (c *comparison) stoppedRuns() (jobs []Job, err error) {
	if !c.Resume {
		return nil, nil
	}
	asked := map[string]bool{}
	for _, job := range c.asked() {
		asked[folder.CheckpointPath(c.Folder, job.Plan.ID(), job.Seed)] = true
	}
	for _, path := range folder.Checkpoints(c.Folder) {
		if asked[path] {
			continue
		}
		job, err := jobOf(path)
		if err == nil && folder.CheckpointPath(c.Folder, job.Plan.ID(), job.Seed) != path {
			err = errors.New("it has been renamed, or its recipe's file has changed")
		}
		if err != nil {
			return nil, fmt.Errorf("the run of %s cannot go on: %w; or remove that checkpoint to drop the run", path, err)
		}
		jobs = append(jobs, job)
	}
	return jobs, nil
}

func jobOf(path string) (job Job, err error) {
	file, err := checkpoint.Open(path)
	if err != nil {
		return job, err
	}
	defer file.Close()
	if job.Seed, err = strconv.ParseUint(file.Metadata()[seedKey], 10, 64); err == nil {
		job.Plan, err = recipe.Parse(file.Metadata()[recipeKey])
	}
	return job, err
}
