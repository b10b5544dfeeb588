package resume

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/study"
)

// FileName is the checkpoint's name in a run's folder.
const FileName = "checkpoint.safetensors"

// Version 2 adds the checksum, and the setting Weights.
const version, version1 = "2", "1"

// What a checkpoint adds to the solver's snapshot.
const (
	versionKey    = "gpt.version"
	beganKey      = "gpt.first_version" // left out unless it is 1
	stepKey       = "gpt.step"
	deviceKey     = "gpt.device"
	ranksKey      = "gpt.ranks"          // left out for one
	firstValKey   = "gpt.first_val_loss" // left out unless it was measured
	settingPrefix = "gpt.setting."
	historyName   = "gpt.history"
)

// State is a run's own part of a checkpoint.
type State struct {
	// Settings must be the same for the run that goes on.
	Settings []Setting
	// Ranks is how many began the run, each with the batch that Settings give.
	Ranks int
	// Device is the hardware, on which the last bits of every sum depend.
	Device string
	// History has a line for each step that is done.
	History []study.Metrics
	// FirstValLoss is a loaded model's, before its first step.
	FirstValLoss study.Number
	// BeganInVersion1 marks a run that reads its text as that version did, and has no Weights.
	BeganInVersion1 bool
}

// Weights is the setting that holds the checksum of a loaded model's first weights.
const Weights = "weights"

// Setting is a flag, without its dashes, and what it came to.
type Setting struct {
	Flag, Value string
	// Usual is its value in a checkpoint that lacks it.
	Usual string
}

// Label names the setting for the user.
func (s Setting) Label() string {
	if s.Flag == Weights {
		return "the checksum of --model's weights"
	}
	return "--" + s.Flag
}

// Write saves a state with a solver's snapshot. It leaves path as it was, or whole.
func Write(path string, state State, tensors []checkpoint.Tensor, solver map[string]string) error {
	metadata := map[string]string{versionKey: version, stepKey: strconv.Itoa(len(state.History)), deviceKey: state.Device, checkpoint.ChecksumKey: ""}
	for _, setting := range state.Settings {
		metadata[settingPrefix+setting.Flag] = setting.Value
	}
	if state.Ranks > 1 {
		metadata[ranksKey] = strconv.Itoa(state.Ranks)
	}
	if state.BeganInVersion1 {
		metadata[beganKey] = version1
	}
	if state.FirstValLoss > 0 {
		metadata[firstValKey] = fmt.Sprint(float64(state.FirstValLoss))
	}
	maps.Copy(metadata, solver)
	return checkpoint.Write(path, append(slices.Clip(tensors), encodeHistory(state.History)), metadata)
}

// Checkpoint is an open checkpoint, which the caller must close.
type Checkpoint struct {
	*checkpoint.File
	Path, Device string
	Ranks        int
	// History lacks each line's recipe and seed, which are settings.
	History []study.Metrics
	// These two are State's.
	FirstValLoss    study.Number
	BeganInVersion1 bool

	settings map[string]string
	opened   os.FileInfo
}

// Open opens a checkpoint, and checks all of it but the solver's snapshot.
func Open(path string) (*Checkpoint, error) {
	opened, _ := os.Stat(path) // checkpoint.Open tells what is wrong with the path
	file, err := checkpoint.Open(path)
	if err != nil {
		return nil, err
	}
	c := &Checkpoint{File: file, Path: path, opened: opened, settings: map[string]string{}}
	if err := c.read(); err != nil {
		return nil, errors.Join(fmt.Errorf("%s %w", path, err), file.Close())
	}
	return c, nil
}

func (c *Checkpoint) read() error {
	metadata := c.Metadata()
	switch saved, ok := metadata[versionKey]; {
	case !ok:
		return errors.New("is no checkpoint of this program: to train on from a model's weights, give its folder to --model")
	case saved != version && saved != version1:
		return fmt.Errorf("has format version %.20q, but this build reads versions up to %s: upgrade Octocoral", saved, version)
	case saved == version && metadata[checkpoint.ChecksumKey] == "":
		return errors.New("is corrupt: it has lost its checksum: copy the file again")
	}
	c.BeganInVersion1 = cmp.Or(metadata[beganKey], metadata[versionKey]) == version1
	for key, value := range metadata {
		if flag, ok := strings.CutPrefix(key, settingPrefix); ok {
			c.settings[flag] = value
		}
	}
	steps, err := strconv.Atoi(metadata[stepKey])
	info, _ := c.Info(historyName)
	if err != nil || steps < 1 || info.DType != historyType || !slices.Equal(info.Shape, []int{steps, historyColumns}) {
		return fmt.Errorf("is corrupt: its %s does not fit its %s: copy the file again", historyName, stepKey)
	}
	ranks, err := strconv.ParseUint(cmp.Or(metadata[ranksKey], "1"), 10, 20)
	if c.Ranks = int(ranks); err != nil || ranks == 0 {
		return fmt.Errorf("is corrupt: its %s is %.20q: copy the file again", ranksKey, metadata[ranksKey])
	}
	stored, err := c.Bytes(historyName)
	if err != nil {
		return fmt.Errorf("cannot be read: %w", err)
	}
	c.FirstValLoss = study.Number(math.NaN())
	if loss, err := strconv.ParseFloat(metadata[firstValKey], 64); err == nil {
		c.FirstValLoss = study.Number(loss)
	}
	c.Device, c.History = metadata[deviceKey], decodeHistory(stored)
	return nil
}

// Setting returns what a flag came to.
func (c *Checkpoint) Setting(flag string) string { return c.settings[flag] }

// Replaced reports whether Path now names another file than the one that is open.
func (c *Checkpoint) Replaced() bool {
	now, _ := os.Stat(c.Path)
	return !os.SameFile(c.opened, now)
}

// Check refuses settings that differ from the checkpoint's, and names each.
func (c *Checkpoint) Check(settings []Setting) error {
	var differences error
	for _, s := range settings {
		if was := cmp.Or(c.settings[s.Flag], s.Usual); was != s.Value {
			differences = errors.Join(differences, fmt.Errorf("%s was %.200q, and is now %q", s.Label(), was, s.Value))
		}
	}
	if differences != nil {
		return fmt.Errorf("%s is of another run: %w: repeat the first command's flags, or give --model that run's folder to train on from its weights",
			c.Path, differences)
	}
	return nil
}
