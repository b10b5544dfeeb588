package step

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/host"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// mostPrograms bounds how many shapes a Frozen stays compiled for. Padding
// to fewer sizes would change results: a batch's rows can share a scale.
const mostPrograms = 8

// Frozen is a forward pass with its own copy of all that it reads, for inputs of any
// shapes that its ops can take. It is for one goroutine at a time.
type Frozen struct {
	graph *lower.Graph
	// formats has each input's, by node.
	formats   map[int]quant.Format
	scope     *program.Scope
	residents map[int]*weights.Resident
	draws     map[*weights.Resident]uint32
	// programs are in order of last use, and share the arena.
	programs []*frozenProgram
	arena    *backend.Buffer
}

type frozenProgram struct {
	*program.Program
	pass   *lower.Pass
	inputs map[int]*Input
}

// NewFrozen starts a Frozen. Give it each weight with Add, and then call Cast.
func NewFrozen(device *backend.Device, g *lower.Graph, formats map[int]quant.Format) *Frozen {
	return &Frozen{
		graph: g, formats: formats, scope: program.NewScope(backend.HeapOf(device)), arena: new(backend.Buffer),
		residents: map[int]*weights.Resident{}, draws: map[*weights.Resident]uint32{},
	}
}

// Add gives a node its values, and the draw that they are cast with.
func (f *Frozen) Add(node int, name string, values []float32, draw uint32) error {
	rows, cols := lower.Matrix(f.graph.Nodes[node].Shape)
	resident, err := weights.NewResident(f.scope.Heap, name, weights.Storage{}, values, rows, cols)
	if err == nil {
		f.scope.Defer(resident.Scope().Close)
		f.residents[node], f.draws[resident] = resident, draw
	}
	return err
}

// Cast makes the copies that every program will read, and frees the masters that none
// does. The recording that asks for them is never run.
func (f *Frozen) Cast() error {
	inputs := map[int]*Input{}
	for node, format := range f.formats {
		inputs[node] = newInput(format, f.graph.Nodes[node].Shape)
	}
	pass, err := record(f.scope, f.graph, inputs, f.residents, lower.Settings{})
	if err = errors.Join(err, f.scope.Err()); err != nil {
		return err
	}
	for _, c := range pass.Copies {
		control := backend.Control{Draw: f.draws[c.Of]}
		if err := c.Recast(&control); err != nil {
			return err
		} else if control.NonFinite != 0 {
			return fmt.Errorf("parameter %s holds a NaN or an Inf", c.Of.Name)
		}
	}
	named := pass.LastUses()
	for _, c := range pass.Copies {
		if _, read := named[c.Of.Master.Codes.Buffer]; !read {
			c.Of.Close()
		}
	}
	return nil
}

// Run returns the kept nodes' values, given each input's value and shape.
func (f *Frozen) Run(values map[int]gorgonia.Value, shapes map[int]tensor.Shape) (map[int]*tensor.Dense, error) {
	p, flagged, err := f.run(values, shapes, false)
	if err == nil && flagged && !p.pass.SharesScales {
		p, _, err = f.run(values, shapes, true)
		flagged = false
	}
	if err != nil {
		return nil, err
	}
	results := map[int]*tensor.Dense{}
	for node, result := range p.pass.Results {
		elements := []float32{result.Constant}
		if result.Data.Present() {
			if elements, err = host.Fetch(f.scope.Heap, backend.Plain(result.Data), flagged); err != nil {
				return nil, err
			}
		}
		results[node] = host.NewDense(result.Shape.Clone(), elements)
	}
	return results, nil
}

func (f *Frozen) run(values map[int]gorgonia.Value, shapes map[int]tensor.Shape, marksRows bool) (p *frozenProgram, flagged bool, err error) {
	at := slices.IndexFunc(f.programs, func(p *frozenProgram) bool {
		return p.pass.MarksRows == marksRows && maps.EqualFunc(p.inputs, shapes, func(in *Input, shape tensor.Shape) bool { return slices.Equal(in.Shape, shape) })
	})
	if at >= 0 {
		p = f.programs[at]
		f.programs = slices.Delete(f.programs, at, at+1)
	} else if p, err = f.compile(shapes, marksRows); err != nil {
		return nil, false, err
	}
	f.programs = append(f.programs, p)
	if err := f.keepNewest(mostPrograms); err != nil {
		return nil, false, err
	}
	for node, in := range p.inputs {
		if err := host.Send(f.scope.Heap, in.Tensor, values[node], p.pass.Limits[in.Tensor.Buffer]); err != nil {
			return nil, false, fmt.Errorf("input %s: %w", f.graph.Nodes[node].Name, err)
		}
	}
	var control backend.Control
	err = p.Run(&control)
	return p, control.NonFinite != 0, err
}

func (f *Frozen) compile(shapes map[int]tensor.Shape, marksRows bool) (*frozenProgram, error) {
	p, scope := &frozenProgram{inputs: map[int]*Input{}}, program.NewScope(f.scope.Heap)
	for node, shape := range shapes {
		p.inputs[node] = newInput(f.formats[node], shape)
		scope.Place(p.inputs[node].Tensor, backend.ForActivations)
	}
	var err error
	if p.pass, err = record(scope, f.graph, p.inputs, f.residents, lower.Settings{MarksRows: marksRows}); err == nil {
		p.Program = scope.LinkIn(func(size int) *backend.Buffer {
			if size > f.arena.Size && scope.Err() == nil {
				scope.Fail(f.growArena(size))
			}
			return f.arena
		}, false, p.pass.Builder)[0]
	}
	if err = errors.Join(err, scope.Err()); err != nil {
		return nil, errors.Join(err, scope.Close())
	}
	return p, nil
}

func (f *Frozen) growArena(size int) error {
	if err := f.dropArena(); err != nil {
		return err
	}
	arena := &backend.Buffer{Size: size}
	if err := f.scope.Heap.Alloc(arena, backend.ForActivations); err != nil {
		return err
	}
	f.arena = arena
	return nil
}

// dropArena frees the arena, and the programs that are compiled for its address.
func (f *Frozen) dropArena() error {
	err := f.keepNewest(0)
	f.scope.Heap.Free(f.arena)
	f.arena = new(backend.Buffer)
	return err
}

func (f *Frozen) keepNewest(count int) (err error) {
	for len(f.programs) > count {
		err = errors.Join(err, f.programs[0].pass.Scope.Close())
		f.programs = slices.Delete(f.programs, 0, 1)
	}
	return err
}

// Closed reports whether Close was called.
func (f *Frozen) Closed() bool { return f.scope.Closed() }

// Close frees the device's memory.
func (f *Frozen) Close() error { return errors.Join(f.dropArena(), f.scope.Close()) }
