package optim

import (
	"errors"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// momentsByOwner is keyed by parameter, or by a node that stands for none.
type momentsByOwner map[any]*moments

func (all momentsByOwner) free() {
	for _, m := range all {
		_ = m.scope.Close()
	}
	clear(all)
}

// moments are what a rule keeps for one parameter.
type moments struct {
	rule  rule
	scope *program.Scope
	all   []backend.Packed
}

// newMoments returns zeros, unless their scope has an error.
func newMoments(heap *backend.Heap, r rule, rows, cols int) *moments {
	m := &moments{rule: r, scope: program.NewScope(heap)}
	for _, spec := range r.moments() {
		m.all = append(m.all, m.scope.PlacePacked(backend.NewPacked(spec, rows, cols), backend.ForMoments))
	}
	return m
}

// newMomentsFor is newMoments for a parameter that may be on no device.
func (c *core) newMomentsFor(heap *backend.Heap, p *weights.Param) *moments {
	cols := p.Shape[len(p.Shape)-1]
	return newMoments(heap, c.method.ruleFor(p.Name, p.Shape), p.Len()/cols, cols)
}

// momentsOf returns a parameter's moments on heap, moving them there if need be.
func (c *core) momentsOf(heap *backend.Heap, p *weights.Resident, r rule) (*moments, error) {
	if c.moments == nil {
		return nil, errClosed
	}
	old := c.moments[p.Owner]
	if old != nil && old.rule != r {
		return nil, errors.New("they are another rule's: Match must give a parameter the same answer every time")
	}
	if old != nil && old.scope.Heap == heap {
		return old, nil
	}
	m := newMoments(heap, r, p.Master.Codes.Rows, p.Master.Codes.Cols)
	if old != nil {
		m.fill(func(i int) (*quant.Tensor, error) { return old.all[i].Download(old.scope.Heap) })
	}
	if err := m.scope.Err(); err != nil {
		return nil, errors.Join(err, m.scope.Close())
	}
	c.moments[p.Owner] = m
	if old != nil {
		return m, old.scope.Close()
	}
	return m, nil
}

// fill uploads what read gives for each moment. A failure is the scope's.
func (m *moments) fill(read func(i int) (*quant.Tensor, error)) {
	for i := 0; i < len(m.all) && m.scope.Err() == nil; i++ {
		host, err := read(i)
		if err == nil {
			err = m.all[i].Upload(m.scope.Heap, host)
		}
		m.scope.Fail(err)
	}
}
