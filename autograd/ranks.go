package autograd

import (
	"errors"
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/hidden"
)

// Ranks is the processes that train one model together: a *dist.Group, and nothing else.
type Ranks interface {
	Rank() int
	Size() int
}

// linkOf returns nil for no group, and for a process that trains alone.
func linkOf(options VMOptions, device *Device) (*backend.Link, error) {
	if options.Ranks == nil {
		return nil, nil
	}
	link, ours := hidden.Of[*backend.Link](options.Ranks)
	switch {
	case !ours:
		return nil, fmt.Errorf("group %T is nil, or did not come from dist.Join", options.Ranks)
	case options.Solver == nil:
		return nil, errors.New("a group needs a solver: leave it out of a machine that only evaluates")
	case link != nil && link.Transport.OnDevice() && device.Name() != link.Device:
		return nil, fmt.Errorf("the graph is on %s, but the group on %s: give the layers the group's Device", device.Name(), link.Device)
	}
	return link, nil
}

// Gather brings to every rank the weights that optim.O3 shards, so that they can be
// read, written and used by other machines until the next RunAll. All ranks call
// it together. Without sharding it does nothing.
func (vm *VM) Gather() error {
	return wrap(vm.machine.Gather())
}
