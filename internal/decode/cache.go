package decode

import (
	"errors"
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
)

// cache has the keys and values of some sequences, each in a slot of capacity tokens.
type cache struct {
	scope           *program.Scope
	slots, capacity int
	// rows is (blocks, 2, slots, capacity) x KeyWidth: each block's keys, and then its values.
	rows           backend.Tensor
	cosines, sines backend.Tensor
}

func (n *Network) newCache(slots, capacity int) (*cache, error) {
	c := &cache{scope: program.NewScope(n.Scope.Heap), slots: slots, capacity: capacity}
	c.rows = backend.NewTensor(n.embedding().Format, 2*len(n.Blocks)*slots*capacity, n.KeyWidth)
	if err := c.scope.Heap.CheckMemory(int64(c.rows.Size())); err != nil {
		return nil, fmt.Errorf("the cache for %d sequences of %d tokens: %w; use a shorter context or fewer sequences", slots, capacity, err)
	}
	c.scope.Place(c.rows, backend.ForActivations)
	if a := n.Blocks[0].attention(); a.Frequencies != nil {
		c.cosines, c.sines = a.Tables(c.scope, capacity)
	}
	if err := c.scope.Err(); err != nil {
		return nil, errors.Join(err, c.scope.Close())
	}
	return c, nil
}

// of returns a block's part of the slots from first on, one for each length.
func (c *cache) of(block, first int, lengths backend.Tensor) backend.CachedAttention {
	part := func(half int) backend.Tensor {
		return c.rows.Slice(((2*block+half)*c.slots+first)*c.capacity, lengths.Len()*c.capacity)
	}
	return backend.CachedAttention{Keys: part(0), Values: part(1), Lengths: lengths, Cosines: c.cosines, Sines: c.sines, Batch: lengths.Len()}
}

// copyFrom takes over the contents of a shorter cache.
func (c *cache) copyFrom(old *cache) error {
	var b program.Builder
	for slot := range old.rows.Rows / old.capacity {
		from, to := old.rows.Slice(slot*old.capacity, old.capacity), c.rows.Slice(slot*c.capacity, old.capacity)
		b.Emit(&backend.Cast{Source: backend.Read(from), Dense: to})
	}
	return program.RunOnce(c.scope.Heap, &b, new(backend.Control))
}
