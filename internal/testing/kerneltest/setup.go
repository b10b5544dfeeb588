package kerneltest

import (
	"hash/fnv"
	"math/rand/v2"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/internal/reference"
	"github.com/octocoral-ml/octocoral/quant"
)

const (
	// guard is the bytes on each side of a tensor. It keeps a GPU's alignment.
	guard = backend.Alignment
	// poison fills guards and outputs. It is NaN in every format that has one.
	poison = 0xFF
)

// Setup collects the tensors and the stages of one case. Declaring computes
// nothing: data is made in host memory just before the stage that follows it.
type Setup struct {
	control backend.Tensor
	tensors []namedTensor
	stages  []*Stage
	pending []func()
	random  *rand.Rand
}

type namedTensor struct {
	name string
	backend.Tensor
}

// Stage is one program. Both engines start it from the same bytes: those that the
// engine under test left after the stage before.
type Stage struct {
	prepare           []func()
	kernels, expected []backend.Kernel
	bounds            map[*backend.Buffer]Bound
}

// Bound lets element i differ from the reference's by
//
//	Relative*|reference| + Absolute*Magnitudes()[i] + one unit in the last place
type Bound struct {
	Relative, Absolute float64
	// Magnitudes is called before the stage runs. Without it, they are all 1.
	Magnitudes func() []float64
}

func (c Case) declare() *Setup {
	seed := fnv.New64a()
	seed.Write([]byte(c.Name))
	s := &Setup{random: rand.New(rand.NewPCG(seed.Sum64(), 0))}
	s.control = s.Output("Control", quant.FP32, 1, backend.NewControl().Cols)
	s.SetControl(backend.Control{Draw: 3})
	c.Build(s)
	return s
}

// Output declares a poisoned tensor.
func (s *Setup) Output(name string, format quant.Format, rows, cols int) backend.Tensor {
	t := backend.NewTensor(format, rows, cols)
	s.adopt(name, &t)
	return t
}

func (s *Setup) adopt(name string, t *backend.Tensor) {
	if t.Present() {
		t.Offset, t.Buffer.Size = guard, t.Size()+2*guard
		s.tensors = append(s.tensors, namedTensor{name, *t})
	}
}

// Input declares a tensor that holds data, rounded to its format.
func (s *Setup) Input(name string, format quant.Format, rows, cols int, data Data) backend.Tensor {
	t := s.Output(name, format, rows, cols)
	s.Prepare(func() { must(backend.WriteFloats(reference.Engine{}, t, s.draw(data, rows, cols))) })
	return t
}

// Indices declares count random Int32 values below limit, the extremes among them.
func (s *Setup) Indices(name string, count, limit int) backend.Tensor {
	t := s.Output(name, backend.Int32, count, 1)
	s.Prepare(func() {
		indices := backend.Elements[int32](t)
		for i := range indices {
			indices[i] = s.random.Int32N(int32(limit))
		}
		indices[0], indices[count-1] = 0, int32(limit-1)
	})
	return t
}

// Packed declares the poisoned tensors of a quantized matrix.
func (s *Setup) Packed(name string, spec quant.Spec, rows, cols int) backend.Packed {
	p := backend.NewPacked(spec, rows, cols)
	s.adopt(name+".Codes", &p.Codes)
	s.adopt(name+".BlockScales", &p.BlockScales)
	s.adopt(name+".Scale", &p.Scale)
	s.adopt(name+".OutlierPositions", &p.OutlierPositions)
	s.adopt(name+".OutlierValues", &p.OutlierValues)
	return p
}

// Quantized declares a matrix that holds data, quantized by the reference.
func (s *Setup) Quantized(name string, spec quant.Spec, rows, cols int, data Data) backend.Packed {
	p := s.Packed(name, spec, rows, cols)
	s.Prepare(func() {
		state := numeric.State{History: numeric.NewHistory(spec)}
		must(p.Upload(reference.Engine{}, numeric.Quantize(s.draw(data, rows, cols), rows, cols, spec, state)))
	})
	return p
}

// Target declares a cast's output, with a new history if spec needs one.
func (s *Setup) Target(name string, spec quant.Spec, rows, cols int) backend.Target {
	target := backend.Target{Packed: s.Packed(name, spec, rows, cols), Stream: uint32(len(s.tensors))}
	if spec.History.Length > 0 {
		target.History, target.Observe = s.history(name+".History", spec), true
	}
	return target
}

func (s *Setup) history(name string, spec quant.Spec) backend.Tensor {
	fresh := numeric.NewHistory(spec)
	return s.Input(name, quant.FP32, 1, len(fresh), Cycle(fresh...))
}

// Gradient declares an FP32 output, which holds random values if it accumulates.
func (s *Setup) Gradient(name string, rows, cols int, accumulate bool) backend.Gradient {
	if accumulate {
		return backend.Gradient{Tensor: s.Input(name, quant.FP32, rows, cols, Normal(1)), Accumulate: true}
	}
	return backend.Gradient{Tensor: s.Output(name, quant.FP32, rows, cols)}
}

// Misalign moves a declared tensor on by some bytes, which its elements must allow.
func (s *Setup) Misalign(t *backend.Tensor, bytes int) {
	for i := range s.tensors {
		if s.tensors[i].Buffer == t.Buffer {
			t.Offset += bytes
			t.Buffer.Size += bytes
			s.tensors[i].Tensor = *t
		}
	}
	moved := *t
	s.Prepare(func() {
		host := moved.Buffer.Host[moved.Offset-bytes:]
		copy(host[bytes:], host[:moved.Size()])
		fillPoison(host[:bytes])
	})
}

// SetControl replaces the Control before the next stage.
func (s *Setup) SetControl(control backend.Control) {
	s.Prepare(func() { *s.hostControl() = control })
}

func (s *Setup) hostControl() *backend.Control {
	return &backend.Elements[backend.Control](s.control)[0]
}

// Prepare calls change before the next stage, when the tensors are in host memory.
func (s *Setup) Prepare(change func()) { s.pending = append(s.pending, change) }

// Given has the reference alone run a kernel, to make inputs for the next stage.
func (s *Setup) Given(kernel backend.Kernel) {
	s.Prepare(func() { reference.Run(kernel, s.hostControl()) })
}

// Run adds a stage in which both engines run the kernels.
func (s *Setup) Run(kernels ...backend.Kernel) *Stage {
	stage := &Stage{prepare: s.pending, kernels: kernels, expected: kernels, bounds: map[*backend.Buffer]Bound{}}
	s.stages, s.pending = append(s.stages, stage), nil
	return stage
}

// Like has the reference run these kernels instead of the stage's own.
func (s *Stage) Like(kernels ...backend.Kernel) *Stage {
	s.expected = kernels
	return s
}

// Within compares a tensor, if it is present, by a bound instead of exactly.
func (s *Stage) Within(t backend.Tensor, bound Bound) *Stage {
	s.bounds[t.Buffer] = bound
	return s
}

// Values returns what a tensor holds, or nil for an absent one. It is for Prepare
// and Bound.Magnitudes.
func Values(t backend.Tensor) []float32 {
	if !t.Present() {
		return nil
	}
	values, err := backend.ReadFloats(reference.Engine{}, t)
	must(err)
	return values
}

// must is for host memory, which cannot fail.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
