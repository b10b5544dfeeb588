package weights

import (
	"hash/fnv"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/quant"
)

// Storage is how a weight and its gradient are kept. The zero value is FP32.
type Storage struct{ Weight, Grad quant.Spec }

// Resident is a parameter on a device.
type Resident struct {
	Name string
	// Owner is what a solver knows the weight by. Param is nil for a frozen one, and for a stock node on the host.
	Owner   any
	Param   *Param
	Storage Storage
	Master  backend.Packed
	// Grad is absent until a machine asks for it.
	Grad backend.Packed
	// Unrounded, while a step is under way, is the FP32 sum that will become Grad, if there is one.
	Unrounded backend.Tensor
	// Poisoned says that Grad comes from a pass that met a NaN or an Inf.
	Poisoned bool
	// Writer is the machine that last wrote Grad.
	Writer any
	// Trainers counts the open machines whose solver needs this Storage.
	Trainers int
	// Version counts the changes that make copies stale: to Master, or to its delayed scale.
	Version int
	// Shard is set while one rank updates the weight for all, and Moves counts the
	// times that Master has then been given a new place.
	Shard *Shard
	Moves int

	scope  *program.Scope
	copies []*Copy
	slab   *program.Slab // that holds Grad, if any does
}

// NewResident puts a rows x cols weight on a device.
func NewResident(heap *backend.Heap, name string, storage Storage, values []float32, rows, cols int) (*Resident, error) {
	r := &Resident{Name: name, Storage: storage, scope: program.NewScope(heap)}
	r.Master = r.scope.PlacePacked(backend.NewPacked(storage.Weight, rows, cols), backend.ForWeights)
	if r.scope.Err() == nil {
		r.scope.Fail(r.Write(values))
	}
	if err := r.scope.Err(); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Heap returns the device that holds the parameter.
func (r *Resident) Heap() *backend.Heap { return r.scope.Heap }

// Scope returns what holds the weight and its gradient.
func (r *Resident) Scope() *program.Scope { return r.scope }

// Close frees the weight and its gradient. Copies go with the scopes that hold them.
func (r *Resident) Close() { _ = r.scope.Close() }

// Write replaces the master weight, which makes every copy stale.
func (r *Resident) Write(values []float32) error {
	if err := r.CheckWhole(); err != nil {
		return err
	}
	r.Version++
	codes := r.Master.Codes
	if codes.Format == quant.FP32 {
		return backend.WriteFloats(r.Heap(), codes, values)
	}
	return r.Master.Upload(r.Heap(), ToHalves(values, r.Master.Spec))
}

// Source reads the master weight as FP32.
func (r *Resident) Source() backend.Source { return backend.ReadScaled(r.Master) }

// Copy is one cast of a master weight, shared by the machines that read it.
type Copy struct {
	Forms
	Of *Resident
	// Version is the master's version when the copy was last written.
	Version int
	holders int
	scope   *program.Scope
}

// Stale reports whether the master has changed since the copy was written.
func (c *Copy) Stale() bool { return c.Version != c.Of.Version }

// Recast writes the copy now, outside any machine's programs.
func (c *Copy) Recast(control *backend.Control) error {
	var b program.Builder
	c.Record(&b, c.Of.Source(), backend.Gradient{})
	return program.RunOnce(c.Of.Heap(), &b, control)
}

// Hold returns a copy that has the wanted forms, and keeps it until holder
// closes. If there is none, it makes one from the forms that lay returns, giving
// lay the scope in which the copy lives.
func (r *Resident) Hold(holder *program.Scope, want Want, lay func(*program.Scope) Forms) *Copy {
	at := slices.IndexFunc(r.copies, func(c *Copy) bool { return c.Want.covers(want) })
	if at < 0 {
		c := &Copy{Of: r, scope: program.NewScope(r.Heap())}
		c.Forms = lay(c.scope)
		c.place(c.scope)
		holder.Fail(c.scope.Err())
		at, r.copies = len(r.copies), append(r.copies, c)
	}
	c := r.copies[at]
	c.holders++
	holder.Defer(func() error {
		if c.holders--; c.holders > 0 {
			return nil
		}
		r.copies = slices.DeleteFunc(r.copies, func(other *Copy) bool { return other == c })
		return c.scope.Close()
	})
	return c
}

// Stream derives a stream of random bits from a name and a count, so that it
// does not depend on what else a process has built.
func Stream(name string, count int) uint32 {
	h := fnv.New32a()
	h.Write([]byte(name))
	return h.Sum32() + uint32(count)
}
