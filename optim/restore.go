package optim

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// Restore gives the solver and params, matched by name, the state that
// Snapshot saved. Call it before the solver's machines are built. It
// reads and checks everything first, so a file that it refuses changes nothing;
// nor does one that another goroutine closes, to cancel the reading.
//
// The solver must be of the file's kind and level, and a Muon must match the same
// matrices; its other options are the caller's to repeat. The layers' recipes may have
// changed: an amax history that the file lacks starts afresh, and one that no layer
// uses does no harm.
func (s *solver) Restore(file *checkpoint.File, params []*autograd.Param) error {
	r := restoration{file: file, into: s.state(), moments: momentsByOwner{}}
	defer r.moments.free()
	err := r.read(params)
	if err == nil {
		err = r.apply()
	}
	if err != nil {
		return fmt.Errorf("optim: restore: %w", err)
	}
	return nil
}

// restoration is a snapshot in host memory.
type restoration struct {
	file    *checkpoint.File
	into    *core
	stats   Stats
	skipRun int
	draws   map[string]uint32
	params  []restoredParam
	moments momentsByOwner
}

type restoredParam struct {
	*autograd.Param
	weight    *quant.Tensor
	histories map[string]numeric.History
}

func (r *restoration) read(params []*autograd.Param) error {
	switch {
	case r.file == nil:
		return errors.New("the file is nil")
	case r.into.moments == nil:
		return errClosed
	case r.into.machines > 0:
		return errors.New("a machine already uses the solver: restore first, and then build it")
	}
	params, err := distinct(params)
	if err = errors.Join(err, r.readMetadata()); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(r.draws)) {
		if !slices.ContainsFunc(params, func(p *autograd.Param) bool { return p.Name() == name }) {
			return fmt.Errorf("the file trains a parameter %q, which the model lacks: build the model that was saved", name)
		}
	}
	names := r.file.Names()
	for _, p := range params {
		if err := r.readParam(p, names); err != nil {
			return err
		}
	}
	return nil
}

func (r *restoration) readMetadata() error {
	metadata, key, level := r.file.Metadata(), r.into.key, r.into.options.Level
	if _, ok := metadata[key(versionKey)]; !ok {
		for _, other := range []string{adamWName, muonName} {
			if _, ok := metadata[keyOf(other, versionKey)]; ok {
				return fmt.Errorf("the snapshot is %s's, but the solver is %s: resume with the solver that was saved, or load the weights alone", other, r.into.method.name())
			}
		}
		return fmt.Errorf("the file is no snapshot of a solver: its metadata has no %s", key(versionKey))
	}
	var version int
	for _, field := range []struct {
		key   string
		count *int
	}{{key(versionKey), &version}, {key(stepsKey), &r.stats.Steps}, {key(skippedKey), &r.stats.Skipped}, {key(skipRunKey), &r.skipRun}} {
		count, err := strconv.ParseUint(metadata[field.key], 10, 31)
		if err != nil {
			return fmt.Errorf("metadata %s is %.40q, but must be a count", field.key, metadata[field.key])
		}
		if *field.count = int(count); version != snapshotVersion {
			return fmt.Errorf("the snapshot has format version %d, but this build reads version %d: upgrade Octocoral", version, snapshotVersion)
		}
	}
	if saved := metadata[key(levelKey)]; saved != level.String() {
		return fmt.Errorf("the snapshot is of optimizer level %.40q, but the solver of %q: resume at the level that was saved", saved, level)
	}
	if err := json.Unmarshal([]byte(metadata[key(trainedKey)]), &r.draws); err != nil {
		return fmt.Errorf("metadata %s: %w", key(trainedKey), err)
	}
	return nil
}

func (r *restoration) readParam(p *autograd.Param, names []string) (err error) {
	restored := restoredParam{Param: p, histories: map[string]numeric.History{}}
	var format quant.Format
	if _, trained := r.draws[p.Name()]; trained {
		format = r.into.options.Level.storage().Weight.Format
		if err := r.readMoments(p); err != nil {
			return err
		}
	}
	if restored.weight, err = r.readTensor(p.Name(), format, p.Shape()); err != nil {
		return err
	}
	for _, name := range names {
		if history, ok := strings.CutPrefix(name, p.Name()+historyInfix); ok {
			if restored.histories[history], err = r.readHistory(name, weights.HistorySize(history)); err != nil {
				return err
			}
		}
	}
	r.params = append(r.params, restored)
	return nil
}

// readMoments leaves them on the host, from where a machine will move them.
func (r *restoration) readMoments(p *autograd.Param) error {
	m := r.into.newMomentsFor(hostHeap(), stateOf(p))
	r.moments[p] = m
	// Only the second moment tells which rule a parameter had.
	if _, second := r.file.Info(p.Name() + momentSuffixes[1]); r.into.method.match != nil && second != (len(m.all) > 1) {
		return fmt.Errorf("the solver gives parameter %s to %s, but the snapshot did not: have Match pick the matrices that it picked then", p.Name(), m.rule.name())
	}
	m.fill(func(i int) (*quant.Tensor, error) {
		return r.readTensor(p.Name()+momentSuffixes[i], m.all[i].Codes.Format, p.Shape())
	})
	return m.scope.Err()
}

func (r *restoration) readTensor(name string, format quant.Format, shape []int) (*quant.Tensor, error) {
	codes, err := r.readBytes(name, dtypes[format], shape)
	stored := &quant.Tensor{Spec: quant.Spec{Format: format}, Codes: codes, Scale: 1}
	if err != nil || format == quant.FP32 {
		return stored, err
	}
	scale, err := r.readSizes(name+scaleSuffix, nil)
	if err != nil {
		return nil, err
	}
	stored.Scale = scale[0]
	return stored, nil
}

func (r *restoration) readHistory(name string, size int) (numeric.History, error) {
	if size == 0 {
		return nil, fmt.Errorf("tensor %q does not name the length of its history", name)
	}
	values, err := r.readSizes(name, []int{size})
	if err == nil && numeric.History(values).Scale() == 0 {
		err = fmt.Errorf("tensor %q is damaged: its scale is zero", name)
	}
	return values, err
}

// readSizes reads scales or amaxes.
func (r *restoration) readSizes(name string, shape []int) ([]float32, error) {
	bytes, err := r.readBytes(name, checkpoint.F32, shape)
	if err != nil {
		return nil, err
	}
	values := backend.As[float32](bytes)
	// An amax may be infinite, but the first value is always a scale.
	if !numeric.Finite(values[0]) || slices.ContainsFunc(values, func(value float32) bool { return !(value >= 0) }) {
		return nil, fmt.Errorf("tensor %q is damaged: it has a negative or non-finite scale", name)
	}
	return values, nil
}

func (r *restoration) readBytes(name string, dtype checkpoint.DType, shape []int) ([]byte, error) {
	switch info, ok := r.file.Info(name); {
	case !ok:
		return nil, fmt.Errorf("the file has no tensor %q", name)
	case info.DType != dtype || !slices.Equal(info.Shape, shape):
		return nil, fmt.Errorf("tensor %q is %s %v, but the model needs %s %v", name, info.DType, info.Shape, dtype, shape)
	}
	return r.file.Bytes(name)
}

// apply fails only if a device does.
func (r *restoration) apply() (err error) {
	c := r.into
	c.stats, c.skipRun, c.sharding = r.stats, r.skipRun, sharding{}
	c.moments.free()
	maps.Copy(c.moments, r.moments) // the solver's cleanup holds this very map
	clear(r.moments)
	for _, p := range r.params {
		state := stateOf(p.Param)
		state.Draw = r.draws[p.Name()]
		err = errors.Join(err, p.Write(p.values()), state.Histories.Replace(p.histories))
	}
	return err
}

// values are exact, so a machine stores the same numbers again.
func (p restoredParam) values() []float32 {
	if p.weight.Spec.Format == quant.FP32 {
		return backend.As[float32](p.weight.Codes)
	}
	values := make([]float32, p.Shape().TotalSize())
	weights.FromHalves(values, p.weight)
	return values
}
