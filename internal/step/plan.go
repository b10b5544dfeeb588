package step

import (
	"errors"
	"maps"
	"slices"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// Plan is a step's programs for inputs of certain shapes.
type Plan struct {
	// Inputs has, by node, where the caller puts each Given one that is no parameter.
	Inputs map[int]*Input

	scope *program.Scope
	// passes has the step's first micro-batch, a middle one and the last, as far as there
	// are any. sampling is the last again, with telemetry's kernels, or else nil.
	passes   []*pass
	sampling *pass
}

// Input is where a node's value goes before each run.
type Input struct {
	Shape  tensor.Shape
	Tensor backend.Tensor
	Limits lower.Limits
	// Sent is the caller's, for a constant.
	Sent bool
}

func newInput(format quant.Format, shape tensor.Shape) *Input {
	rows, cols := lower.Matrix(shape)
	return &Input{Shape: shape, Tensor: backend.NewTensor(format, rows, cols)}
}

// record lowers a graph with these inputs and weights.
func record(scope *program.Scope, g *lower.Graph, inputs map[int]*Input, residents map[int]*weights.Resident, settings lower.Settings) (*lower.Pass, error) {
	for node, in := range inputs {
		// Some inputs may have several of their rows for each of the batch's.
		if built := g.Nodes[node].Shape; len(built) > 0 && built[0] != in.Shape[0] && (settings.Rows == 0 || built[0] < settings.BuiltRows) {
			settings.BuiltRows, settings.Rows = built[0], in.Shape[0]
		}
	}
	return lower.NewRecorder(scope, settings).Record(g, func(node int) *lower.Operand {
		if in := inputs[node]; in != nil {
			return lower.Leaf(backend.Plain(in.Tensor), in.Shape)
		}
		return lower.Weight(residents[node], g.Nodes[node].Shape)
	})
}

type pass struct {
	*lower.Pass
	program *program.Program
	// readbacks fill scalars, by node, at the end of a run.
	readbacks []backend.Readback
	scalars   map[int]*float32
}

// readScalars has results such as the loss come back with the control block, which saves a wait for each.
func (p *pass) readScalars() {
	const most = 256
	p.scalars = map[int]*float32{}
	for node, r := range p.Results {
		if len(r.Shape) == 0 && r.Data.Present() && r.Data.Format == quant.FP32 && len(p.scalars) < most {
			value := make([]float32, 1)
			p.scalars[node], p.readbacks = &value[0], append(p.readbacks, backend.Readback{Dst: backend.Bytes(value), Src: r.Data})
		}
	}
}

func (p *Plan) allPasses() []*pass {
	if p.sampling == nil {
		return p.passes
	}
	return append(slices.Clip(p.passes), p.sampling)
}

func (p *Plan) pass(micro int, last bool) *pass {
	if last {
		return p.passes[len(p.passes)-1]
	}
	return p.passes[min(micro, 1)]
}

// fits reports whether the plan's inputs have the given shapes, and the others those of full's.
func (p *Plan) fits(shapes map[int]tensor.Shape, full *Plan) bool {
	for node, in := range p.Inputs {
		if shape, given := shapes[node]; given && !slices.Equal(in.Shape, shape) || !given && !slices.Equal(in.Shape, full.Inputs[node].Shape) {
			return false
		}
	}
	return true
}

// mostShortPlans bounds how many short batches a machine stays compiled for.
const mostShortPlans = 4

// plan returns the programs for inputs of the given shapes, where those are not the declared ones.
func (b *build) plan(shapes map[int]tensor.Shape) (*Plan, error) {
	if b.full.fits(shapes, b.full) {
		return b.full, nil
	}
	var p *Plan
	if at := slices.IndexFunc(b.short, func(p *Plan) bool { return p.fits(shapes, b.full) }); at >= 0 {
		p = b.short[at]
		b.short = slices.Delete(b.short, at, at+1)
	} else {
		p = &Plan{scope: b.scope.Child()}
		if b.record(p, shapes); p.scope.Err() == nil {
			b.compile(p)
		}
		if err := p.scope.Err(); err != nil {
			return nil, errors.Join(err, p.scope.Close())
		}
	}
	b.short = append(b.short, p)
	return p, b.keepShort(mostShortPlans)
}

func (b *build) keepShort(count int) (err error) {
	for ; len(b.short) > count; b.short = b.short[1:] {
		err = errors.Join(err, b.short[0].scope.Close())
	}
	return err
}

func (b *build) close() error { return errors.Join(b.keepShort(0), b.scope.Close()) }

// record makes the passes of a step.
func (b *build) record(p *Plan, shapes map[int]tensor.Shape) {
	p.Inputs = map[int]*Input{}
	for _, node := range slices.Sorted(maps.Keys(b.Formats)) {
		shape, given := shapes[node]
		if !given {
			shape = b.Graph.Nodes[node].Shape
		}
		p.Inputs[node] = newInput(b.Formats[node], shape)
		p.scope.Place(p.Inputs[node].Tensor, backend.ForActivations)
	}
	for micro := 0; micro < min(b.MicroBatches, 3) && p.scope.Err() == nil; micro++ {
		p.passes = append(p.passes, b.recordPass(p, micro > 0, nil))
	}
	if p.scope.Err() != nil {
		return
	}
	last := p.passes[len(p.passes)-1]
	for _, in := range p.Inputs {
		in.Limits = last.Limits[in.Tensor.Buffer]
	}
	if p == b.full {
		b.shard()
	}
	if b.recordEnd(last); b.SampleEvery > 0 {
		p.sampling = b.recordPass(p, last.Accumulate, lower.NewProbes(p.scope, b.Graph))
		b.recordEnd(p.sampling)
	}
}

func (b *build) recordPass(p *Plan, accumulate bool, probes *lower.Probes) *pass {
	settings := lower.Settings{
		Accumulate: accumulate, MicroBatches: b.MicroBatches, Sums: b.sums, Probes: probes, Link: b.Link,
		CountsSteps: b.Solver != nil, CastsWeights: b.castsWeights(),
	}
	recorded, err := record(p.scope, b.Graph, p.Inputs, b.residents, settings)
	p.scope.Fail(err)
	return &pass{Pass: recorded}
}

// compile links a plan's passes, which share one arena.
func (b *build) compile(p *Plan) {
	var builders []*program.Builder
	for _, pass := range p.allPasses() {
		pass.Borrow(b.gradients)
		builders = append(builders, pass.Builder)
	}
	// A sharded master moves, so no persistent program may name it.
	refreshes := p == b.full && len(b.sharded) == 0
	if refreshes {
		builders = append(builders, b.recordRefresh())
	}
	programs := p.scope.LinkIn(func(size int) *backend.Buffer {
		if p == b.full {
			b.arena = p.scope.Arena(size)
		} else if size > b.arena.Size {
			return p.scope.Arena(size)
		}
		return b.arena
	}, b.Capture, builders...)
	for i, pass := range p.allPasses() {
		pass.program = programs[i]
		if p.scope.Err() == nil {
			pass.readScalars()
		}
	}
	if refreshes {
		b.refresh = programs[len(programs)-1]
	}
}
