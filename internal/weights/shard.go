package weights

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
)

// Shard says which rank updates a weight. A weight is never split, so that it has
// one scale, and the same bits as in one process.
type Shard struct {
	Link *backend.Link
	Root int
	// Replicated keeps the master on every rank, because the passes read it.
	Replicated bool
	// scattered says that only Root has the master now.
	scattered bool
}

// Remote reports whether another rank updates the weight.
func (r *Resident) Remote() bool { return r.Shard != nil && r.Shard.Root != r.Shard.Link.Rank }

// CheckWhole refuses a master that some ranks lack. It does so on its root too, so
// that a program fails alike on all.
func (r *Resident) CheckWhole() error {
	if r.Shard != nil && r.Shard.scattered {
		return fmt.Errorf("parameter %s is sharded, and only rank %d has it: call the training machine's Gather on every rank first", r.Name, r.Shard.Root)
	}
	return nil
}

// Scatter frees the masters that are sharded and whose root is elsewhere.
func Scatter(params []*Resident) {
	for _, r := range params {
		if r.Shard == nil || r.Shard.Replicated || r.Shard.scattered {
			continue
		}
		if r.Shard.scattered = true; r.Remote() {
			r.Heap().Free(r.Master.Codes.Buffer)
		}
	}
}

// Gather undoes Scatter. All ranks call it together.
func Gather(params []*Resident) error {
	for _, r := range params {
		if r.CheckWhole() == nil {
			continue
		}
		if err := r.Shard.Link.Err(); err != nil {
			return err
		}
		if r.Remote() {
			if err := r.Heap().Alloc(r.Master.Codes.Buffer, backend.ForWeights); err != nil {
				return r.Shard.Link.Fail(err)
			}
		}
		if err := Broadcast(r.Heap(), r.Shard.Link, r.Shard.Root, r.Master); err != nil {
			return err
		}
		r.Shard.scattered = false
		r.Moves++
	}
	return nil
}

// Broadcast copies matrices from one rank to the others, outside any machine's programs.
func Broadcast(heap *backend.Heap, link *backend.Link, root int, matrices ...backend.Packed) error {
	k := &backend.Exchange{Link: link, Op: backend.Broadcast, Root: root}
	for _, matrix := range matrices {
		k.Tensors = append(k.Tensors, matrix.Tensors()...)
	}
	var b program.Builder
	b.Emit(k)
	return link.Fail(program.RunOnce(heap, &b, new(backend.Control)))
}
