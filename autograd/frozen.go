package autograd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
)

// mostPrograms bounds how many numbers of rows a Frozen stays compiled for. Padding
// to fewer sizes would change results: a batch's rows can share a scale.
const mostPrograms = 8

// Frozen is a forward pass over fixed weights, made by [Freeze] or by a layer's
// method of that name. It keeps them on the device only as their recipes cast
// them, such as in FP8 or packed FP4.
//
// Goroutines may share it: their calls take turns.
type Frozen struct {
	stages  []stage
	in, out int
	// turn is a mutex that a context can stop waiting for. It guards all below.
	turn    chan struct{}
	weights *program.Scope
	// programs are in order of last use, and share the arena.
	programs []*frozenProgram
	arena    *backend.Buffer
}

type frozenProgram struct {
	*program.Program
	scope  *program.Scope
	input  backend.Tensor
	output backend.Packed
}

var errNotFrozen = errors.New("it is closed, or did not come from Freeze")

// Apply maps a float32 x of shape (..., in) to a new tensor of shape (..., out),
// with the bits that a graph's forward pass gives for the same batch.
//
// The first call with a number of rows compiles a program, and the last eight are
// kept. ctx can end the wait for a turn, but not a computation that has begun.
func (f *Frozen) Apply(ctx context.Context, x *tensor.Dense) (*tensor.Dense, error) {
	y, err := f.apply(ctx, x)
	if err != nil {
		return nil, fmt.Errorf("autograd: frozen layer: %w", err)
	}
	return y, nil
}

func (f *Frozen) apply(ctx context.Context, x *tensor.Dense) (*tensor.Dense, error) {
	switch {
	case f.turn == nil:
		return nil, errNotFrozen
	case x == nil:
		return nil, errors.New("the input is nil")
	}
	shape := x.Shape().Clone()
	rows, cols := matrixOf(shape)
	if len(shape) == 0 || rows < 1 || cols != f.in {
		return nil, fmt.Errorf("the input has shape %v, but must be (..., %d), with at least one row", shape, f.in)
	}
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	p, err := f.programFor(rows)
	if err != nil {
		return nil, err
	}
	values, err := p.run(x)
	if err != nil {
		return nil, err
	}
	shape[len(shape)-1] = f.out
	return newDense(shape, values), nil
}

func (p *frozenProgram) run(x *tensor.Dense) ([]float32, error) {
	if err := send(p.scope.Heap, p.input, x, 0); err != nil {
		return nil, err
	}
	var control backend.Control
	if err := p.Run(&control); err != nil {
		return nil, err
	}
	return fetch(p.scope.Heap, p.output, control.NonFinite != 0)
}

func (f *Frozen) programFor(rows int) (p *frozenProgram, err error) {
	if f.weights.Closed() {
		return nil, errNotFrozen
	}
	if at := slices.IndexFunc(f.programs, func(p *frozenProgram) bool { return p.input.Rows == rows }); at >= 0 {
		p = f.programs[at]
		f.programs = slices.Delete(f.programs, at, at+1)
	} else if p, err = f.compile(rows); err != nil {
		return nil, err
	}
	f.programs = append(f.programs, p)
	return p, f.keepNewest(mostPrograms)
}

func (f *Frozen) compile(rows int) (*frozenProgram, error) {
	activation := func(cols int) port { return port{shape: tensor.Shape{rows, cols}, dtype: tensor.Float32} }
	p := &frozenProgram{scope: program.NewScope(f.weights.Heap)}
	p.input = p.scope.Place(activation(f.in).newTensor(), backend.ForActivations)
	r := newRecorder(p.scope)
	x := r.wrote(p.input)
	for _, s := range f.stages {
		x = s.apply(r, x)
	}
	p.output = r.expose(x, activation(f.out))
	p.Program = p.scope.LinkIn(func(size int) *backend.Buffer {
		if size > f.arena.Size && p.scope.Err() == nil {
			p.scope.Fail(f.growArena(size))
		}
		return f.arena
	}, false, r.Builder)[0]
	if err := p.scope.Err(); err != nil {
		return nil, errors.Join(err, p.scope.Close())
	}
	return p, nil
}

func (f *Frozen) growArena(size int) error {
	if err := f.dropArena(); err != nil {
		return err
	}
	arena := &backend.Buffer{Size: size}
	if err := f.weights.Heap.Alloc(arena, backend.ForActivations); err != nil {
		return err
	}
	f.arena = arena
	return nil
}

// dropArena frees the arena, and the programs that are compiled for its address.
func (f *Frozen) dropArena() error {
	err := f.keepNewest(0)
	f.weights.Heap.Free(f.arena)
	f.arena = new(backend.Buffer)
	return err
}

func (f *Frozen) keepNewest(count int) (err error) {
	for len(f.programs) > count {
		err = errors.Join(err, f.programs[0].scope.Close())
		f.programs = slices.Delete(f.programs, 0, 1)
	}
	return err
}

// Close waits for the call under way, if any, and frees the device's memory.
func (f *Frozen) Close() error {
	if f.turn == nil {
		return nil
	}
	f.turn <- struct{}{}
	defer func() { <-f.turn }()
	if err := errors.Join(f.dropArena(), f.weights.Close()); err != nil {
		return fmt.Errorf("autograd: frozen layer: %w", err)
	}
	return nil
}
