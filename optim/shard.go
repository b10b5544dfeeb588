package optim

import (
	"errors"
	"slices"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// sharding is which rank has the moments of each matrix. It outlasts any machine.
type sharding struct {
	link  *backend.Link
	heap  *backend.Heap
	roots map[any]int // by parameter
	loads []int       // elements, by rank
}

// Shard deals out matrices, the largest first, each to the rank that has least.
// Vectors are too small to be worth sending, so every rank updates them.
func (c *core) Shard(link *backend.Link, params []*weights.Resident) error {
	s := &c.sharding
	switch {
	case s.link != nil && s.link != link:
		return errors.New("the solver's state is sharded over a group of ranks: give the machine that group, or restore a snapshot into a new solver")
	case link == nil || c.options.Level != O3:
		return nil
	case s.link == nil:
		*s = sharding{link: link, roots: map[any]int{}, loads: make([]int, link.Size)}
	}
	size := func(p *weights.Resident) int { return p.Master.Codes.Len() }
	for _, p := range slices.SortedStableFunc(slices.Values(params), func(a, b *weights.Resident) int { return size(b) - size(a) }) {
		if p.Master.Codes.Rows == 1 {
			continue
		}
		if _, dealt := s.roots[p.Owner]; !dealt {
			s.roots[p.Owner] = slices.Index(s.loads, slices.Min(s.loads))
			s.loads[s.roots[p.Owner]] += size(p)
		}
		p.Shard, s.heap = &weights.Shard{Link: link, Root: s.roots[p.Owner]}, p.Heap()
		if restored := c.moments[p.Owner]; restored != nil && p.Remote() {
			_ = restored.scope.Close() // it only frees
			delete(c.moments, p.Owner)
		}
	}
	return nil
}

// collect makes the weights whole on every rank, and brings to rank 0's host the
// moments whose root is elsewhere.
func (c *core) collect(params []*autograd.Param) (map[*autograd.Param][]*quant.Tensor, error) {
	fetched := map[*autograd.Param][]*quant.Tensor{}
	for _, p := range params {
		root, sharded := c.sharding.roots[p]
		if !sharded {
			continue
		}
		resident, err := stateOf(p).OnDevice()
		if err == nil && resident != nil {
			err = weights.Gather([]*weights.Resident{resident})
		}
		if err == nil && root != 0 {
			fetched[p], err = c.fetchMoments(p, root)
		}
		if err != nil {
			return nil, c.sharding.link.Fail(err)
		}
	}
	return fetched, nil
}

func (c *core) fetchMoments(p *autograd.Param, root int) (fetched []*quant.Tensor, err error) {
	s, m := c.sharding, c.moments[p]
	if m == nil {
		m = c.newMomentsFor(s.heap, stateOf(p))
		defer m.scope.Close()
	}
	if err = m.scope.Err(); err == nil {
		err = weights.Broadcast(s.heap, s.link, root, m.all...)
	}
	if err != nil || s.link.Rank > 0 {
		return fetched, err
	}
	fetched = make([]*quant.Tensor, len(m.all))
	for i := 0; i < len(fetched) && err == nil; i++ {
		fetched[i], err = m.all[i].Download(s.heap)
	}
	return fetched, err
}
