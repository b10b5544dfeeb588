package optim

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/hidden"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

const snapshotVersion = 1

// A snapshot's metadata. Each key follows the solver's name, as in adamw.version.
const (
	versionKey = "version"
	levelKey   = "level"
	stepsKey   = "steps"
	skippedKey = "skipped"
	skipRunKey = "skipped_in_a_row"
	// trainedKey has a JSON object: for each parameter with moments, its weights.Param.Draw.
	trainedKey = "trained"
)

func keyOf(solverName, key string) string { return strings.ToLower(solverName) + "." + key }

func (c *core) key(key string) string { return keyOf(c.method.name(), key) }

// What follows a parameter's name in the names of its other tensors.
const (
	scaleSuffix  = ":scale"
	historyInfix = ":history:"
)

var momentSuffixes = [...]string{":m", ":v"}

var dtypes = map[quant.Format]checkpoint.DType{quant.FP32: checkpoint.F32, quant.FP16: checkpoint.F16, quant.E4M3: checkpoint.F8E4M3}

// Snapshot returns, for checkpoint.Write, all that Restore needs to resume
// training bit for bit. params are the whole model's, frozen ones included.
// Machines may be open or closed, but not between a step's micro-batches.
//
// The large tensors are read one at a time as they are written, so write them
// before training goes on. For a parameter NAME there are:
//
//	NAME            the weight as it is stored: F32, or F16 below level FP32
//	NAME:m, NAME:v  the moments as they are stored, if it is trained; Muon's have no NAME:v
//	TENSOR:scale    the F32 scalar that multiplies an F16 or F8_E4M3 TENSOR
//	NAME:history:*  the states of delayed scaling of the layer whose weight it is
//
// The metadata has checkpoint.ChecksumKey, and keys that start with "adamw." or "muon.".
// The caller may add tensors and metadata of its own, which the checksum covers too.
//
// In a group of ranks, every rank calls Snapshot, and rank 0 writes it. Under [O3]
// the others get nothing, and rank 0 holds their moments in host memory meanwhile.
// Amax histories that the ranks do not share are saved as rank 0 has them.
func (s *solver) Snapshot(params []*autograd.Param) ([]checkpoint.Tensor, map[string]string, error) {
	saved := snapshot{core: s.state(), taken: s.Stats().Steps + s.Stats().Skipped}
	metadata, err := saved.take(params)
	if err != nil {
		return nil, nil, fmt.Errorf("optim: snapshot: %w", err)
	}
	return saved.tensors, metadata, nil
}

type snapshot struct {
	*core
	taken   int // after how many steps, skipped ones included
	tensors []checkpoint.Tensor
	// fetched has the moments that other ranks hold.
	fetched map[*autograd.Param][]*quant.Tensor
}

func (s *snapshot) take(params []*autograd.Param) (map[string]string, error) {
	params, err := distinct(params)
	if err = errors.Join(err, s.check()); err != nil {
		return nil, err
	}
	for owner := range s.moments {
		if p, _ := owner.(*autograd.Param); !slices.Contains(params, p) {
			if named, ok := owner.(gorgonia.Namer); ok {
				owner = named.Name()
			}
			return nil, fmt.Errorf("the solver also trains %v: pass it too, as an autograd.Param", owner)
		}
	}
	if link := s.sharding.link; link != nil {
		if s.fetched, err = s.collect(params); err != nil || link.Rank > 0 {
			return nil, err
		}
	}
	trained := map[string]uint32{}
	for _, p := range params {
		if err := s.addParam(p); err != nil {
			return nil, fmt.Errorf("parameter %s: %w", p.Name(), err)
		}
		if s.trains(p) {
			trained[p.Name()] = stateOf(p).Draw
		}
	}
	draws, err := json.Marshal(trained)
	return map[string]string{
		s.key(versionKey): strconv.Itoa(snapshotVersion), s.key(levelKey): s.options.Level.String(), s.key(trainedKey): string(draws),
		s.key(stepsKey): strconv.Itoa(s.stats.Steps), s.key(skippedKey): strconv.Itoa(s.stats.Skipped), s.key(skipRunKey): strconv.Itoa(s.skipRun),
		checkpoint.ChecksumKey: "",
	}, err
}

// check reports why the state cannot be read now.
func (s *snapshot) check() error {
	switch {
	case s.moments == nil:
		return errClosed
	case s.midStep:
		return errors.New("a step is under way: run its other micro-batches first")
	case s.stats.Steps+s.stats.Skipped != s.taken:
		return errors.New("training went on after the snapshot: write it before the next step")
	}
	return nil
}

func (s *snapshot) trains(p *autograd.Param) bool {
	return s.moments[p] != nil || s.fetched[p] != nil
}

func (s *snapshot) addParam(p *autograd.Param) error {
	if err := s.addWeight(p, s.trains(p)); err != nil {
		return err
	}
	for i, moment := range s.fetched[p] {
		s.add(p.Name()+momentSuffixes[i], p.Shape(), moment.Spec.Format, moment.Scale, func() ([]byte, error) { return moment.Codes, nil })
	}
	if m := s.moments[p]; m != nil {
		for i, moment := range m.all {
			if err := s.addStored(p.Name()+momentSuffixes[i], p.Shape(), m.scope, moment); err != nil {
				return err
			}
		}
	}
	histories, err := stateOf(p).Histories.Read()
	for _, name := range slices.Sorted(maps.Keys(histories)) {
		s.tensors = append(s.tensors, checkpoint.FromFloat32(p.Name()+historyInfix+name, histories[name], len(histories[name])))
	}
	return err
}

// addWeight gives a weight on the host the form that its next machine would.
func (s *snapshot) addWeight(p *autograd.Param, trained bool) error {
	resident, err := stateOf(p).OnDevice()
	if err != nil {
		return err
	}
	var spec quant.Spec
	if trained {
		spec = s.options.Level.storage().Weight
	}
	if resident != nil && resident.Storage.Weight == spec {
		return s.addStored(p.Name(), p.Shape(), resident.Scope(), resident.Master)
	}
	var scale float32
	if spec.Format != quant.FP32 {
		values, err := p.Read()
		if err != nil {
			return err
		}
		scale = 1 / numeric.Scale(numeric.Amax(values), spec.Format.Max(), 0, true)
	}
	s.add(p.Name(), p.Shape(), spec.Format, scale, func() ([]byte, error) {
		values, err := p.Read()
		if spec.Format == quant.FP32 {
			return backend.Bytes(values), err
		}
		return weights.ToHalves(values, spec).Codes, err
	})
	return nil
}

// addStored adds a tensor that is on a device for as long as scope is open.
func (s *snapshot) addStored(name string, shape []int, scope *program.Scope, stored backend.Packed) (err error) {
	var scale [2]float32
	if stored.Scale.Present() {
		err = scope.Heap.Read(backend.Bytes(scale[:]), stored.Scale)
	}
	s.add(name, shape, stored.Codes.Format, scale[0], func() ([]byte, error) {
		if scope.Closed() {
			return nil, errors.New("it has moved since the snapshot: write that before a machine is built or closed")
		}
		codes := make([]byte, stored.Codes.Size())
		return codes, scope.Heap.Read(codes, stored.Codes)
	})
	return err
}

func (s *snapshot) add(name string, shape []int, format quant.Format, scale float32, load func() ([]byte, error)) {
	s.tensors = append(s.tensors, checkpoint.Tensor{Name: name, DType: dtypes[format], Shape: shape, Load: func() ([]byte, error) {
		if err := s.check(); err != nil {
			return nil, err
		}
		return load()
	}})
	if format != quant.FP32 {
		s.tensors = append(s.tensors, checkpoint.FromFloat32(name+scaleSuffix, []float32{scale}))
	}
}

// distinct lists a tied parameter once, and checks that names tell the others apart.
func distinct(params []*autograd.Param) (each []*autograd.Param, err error) {
	named := map[string]*autograd.Param{}
	for i, p := range params {
		switch {
		case p == nil:
			return nil, fmt.Errorf("parameter %d is nil", i)
		case named[p.Name()] == nil:
			named[p.Name()], each = p, append(each, p)
		case named[p.Name()] != p:
			return nil, fmt.Errorf("two parameters are named %q: give their layers different names", p.Name())
		}
	}
	return each, nil
}

func stateOf(p *autograd.Param) *weights.Param {
	state, _ := hidden.Of[*weights.Param](p)
	return state
}
