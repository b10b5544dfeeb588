package weights

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"weak"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/host"
	"github.com/octocoral-ml/octocoral/internal/program"
)

// Param is a weight in all its states. It is on the host, except while a machine holds it:
// then it is Resident. Either way its nodes are bound to it.
type Param struct {
	Name   string
	Shape  tensor.Shape
	Device *backend.Device
	// Owner is what users see of it, and NewHandle makes what they see of its master weight on a device.
	Owner     gorgonia.ValueGrad
	NewHandle func(*Resident) gorgonia.Value

	// Resident is nil on the host.
	Resident *Resident
	// Histories and Draw last from one stay on a device to the next. Draw is the Control.Draw
	// of the weight's latest update, which also cast it.
	Histories Histories
	Draw      uint32

	host           []float32
	onHost, handle gorgonia.Value
	// nodes are weak so that a parameter does not keep its graphs alive.
	nodes    []weak.Pointer[gorgonia.Node]
	machines int
}

// Start has a new parameter take over its first value.
func (p *Param) Start(value gorgonia.Value) error {
	p.Shape = value.Shape().Clone()
	return p.adopt(value)
}

// OnDevice returns Resident, once any gorgonia.Let has reached it.
func (p *Param) OnDevice() (*Resident, error) { return p.Resident, p.AdoptLet() }

// Len returns the number of elements.
func (p *Param) Len() int { return max(p.Shape.TotalSize(), 1) }

// Value returns what the parameter's nodes are bound to.
func (p *Param) Value() gorgonia.Value {
	if p.Resident != nil {
		return p.handle
	}
	return p.onHost
}

func (p *Param) adopt(value gorgonia.Value) error {
	values, err := host.Elements[float32](value)
	if err != nil {
		return fmt.Errorf("autograd: parameter %s: %w", p.Name, err)
	}
	if p.Resident != nil || len(values) != p.Len() {
		return p.Write(values)
	}
	if p.host, p.onHost = values, (*gorgonia.F32)(&values[0]); len(p.Shape) > 0 {
		p.onHost = host.NewDense(p.Shape.Clone(), values)
	}
	return p.rebind()
}

// Read returns a copy of the weight, in row-major order.
func (p *Param) Read() ([]float32, error) {
	if err := p.AdoptLet(); err != nil {
		return nil, err
	}
	if err := host.CheckCopy(p.Len()); err != nil {
		return nil, fmt.Errorf("autograd: parameter %s: %w", p.Name, err)
	}
	if p.Resident != nil {
		values := make([]float32, p.Len())
		return values, p.Resident.ReadInto(values)
	}
	return slices.Clone(p.host), nil
}

// Write replaces the weight by a copy of values, in row-major order.
func (p *Param) Write(values []float32) error {
	if len(values) != p.Len() {
		return fmt.Errorf("autograd: parameter %s has shape %v, which %d values do not fill", p.Name, p.Shape, len(values))
	}
	if p.Resident != nil {
		return errors.Join(p.Resident.Write(values), p.rebind())
	}
	copy(p.host, values)
	return p.rebind()
}

// Hold keeps the parameter on its device until scope closes. A machine with a
// solver gives the storage that it needs; the others take what they find.
func (p *Param) Hold(scope *program.Scope, storage *Storage) *Resident {
	if scope.Fail(p.AdoptLet()); p.Resident != nil {
		scope.Fail(p.Resident.CheckWhole())
	}
	if scope.Err() == nil && p.Resident != nil && storage != nil && p.Resident.Storage != *storage {
		if p.Resident.Trainers > 0 {
			scope.Fail(fmt.Errorf("another machine trains parameter %s at another optimizer level: close it first", p.Name))
			return nil
		}
		// The machines that hold the old storage record themselves again when they next run.
		scope.Fail(p.moveToHost())
	}
	if scope.Err() == nil && p.Resident == nil {
		scope.Fail(p.moveToDevice(*cmp.Or(storage, new(Storage))))
	}
	if scope.Err() != nil {
		return nil
	}
	p.machines++
	scope.Defer(func() error {
		if p.machines--; p.machines > 0 || p.Resident == nil {
			return nil
		}
		return errors.Join(p.AdoptLet(), p.moveToHost())
	})
	resident := p.Resident
	if storage != nil {
		resident.Trainers++
		scope.Defer(func() error { resident.Trainers--; return nil })
	}
	return resident
}

func (p *Param) moveToDevice(storage Storage) (err error) {
	cols := 1
	if len(p.Shape) > 0 {
		cols = p.Shape[len(p.Shape)-1]
	}
	rows := len(p.host) / cols
	if p.Resident, err = NewResident(backend.HeapOf(p.Device), p.Name, storage, p.host, rows, cols); err != nil {
		return fmt.Errorf("parameter %s: %w", p.Name, err)
	}
	p.Resident.Owner, p.Resident.Param = p.Owner, p
	p.handle = p.NewHandle(p.Resident)
	return p.rebind()
}

func (p *Param) moveToHost() error {
	switch {
	case p.Resident.CheckWhole() != nil:
		// It went with the other ranks, as Close reports. Old values would hide that.
		for i := range p.host {
			p.host[i] = float32(math.NaN())
		}
	case p.Resident.Version > 1: // 1 is the upload itself, and the host still has that
		if err := p.Resident.ReadInto(p.host); err != nil {
			return fmt.Errorf("parameter %s: %w", p.Name, err)
		}
	}
	p.Resident.Close()
	p.Resident, p.handle = nil, nil
	return p.rebind()
}
