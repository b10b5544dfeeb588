package dist

import (
	"context"
	"errors"
	"fmt"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/hidden"
	"github.com/octocoral-ml/octocoral/internal/ranks"
)

var (
	// ErrLost is in the error of a rank that has lost contact with the others. Its
	// weights may then be half updated: resume from a snapshot.
	ErrLost = backend.ErrLost
	// ErrPeer is in an error that another rank returns too. To have each failure
	// reported once, print only the errors without it.
	ErrPeer = ranks.ErrPeer
)

type groupField = hidden.Field[*backend.Link]

// Group is the ranks of a job, as one of them sees it. It belongs to one goroutine
// at a time, with the machines that use it.
//
// Sum, Check, Agree and Close wait for the other ranks, so all must make the same
// calls in the same order.
type Group struct {
	groupField
	launch    Launch
	device    *autograd.Device
	transport string
	// link is nil for a process on its own. mpi is set too where it only started NCCL.
	link, mpi *backend.Link
	// failedTogether says that every rank knows of a failure, and is about to close.
	failedTogether, closed bool
}

// Rank returns this process's number, from 0.
func (g *Group) Rank() int { return g.launch.Rank }

// Size returns the number of ranks.
func (g *Group) Size() int { return g.launch.Size }

// Device returns this rank's device, which Close closes.
func (g *Group) Device() *autograd.Device { return g.device }

// Transport returns "nccl", "mpi", or "" for a process on its own.
func (g *Group) Transport() string { return g.transport }

// Sent returns the bytes that a rank has sent for the group's machines, on average,
// by the count of the usual ring algorithms.
func (g *Group) Sent() int64 {
	if g.link == nil {
		return 0
	}
	return g.link.Sent.Load()
}

// Sum replaces each value by its sum over the ranks, with the same bits on all.
// They give equally many.
func (g *Group) Sum(values []float64) error {
	if g.link == nil || len(values) == 0 {
		return nil
	}
	all, err := g.link.Gather(backend.Bytes(values))
	if err != nil {
		return err
	}
	clear(values)
	for i, value := range backend.As[float64](all) {
		values[i%len(values)] += value
	}
	return nil
}

// Check returns an error on every rank if any gives it one. The lowest
// rank that failed gets its own back, and the others get its text with [ErrPeer].
// If none failed but one gives context.Canceled, all get that.
func (g *Group) Check(err error) error {
	if g.link == nil {
		return err
	}
	return g.note(ranks.Check(g.link, err))
}

// Agree refuses settings that are not the same on every rank, and names them.
func (g *Group) Agree(settings map[string]string) error {
	if g.link == nil {
		return nil
	}
	return g.note(ranks.Agree(g.link, settings))
}

func (g *Group) note(err error) error {
	g.failedTogether = err != nil && !errors.Is(err, context.Canceled)
	return err
}

// Abort makes this rank wait for no other from now on, even in Close. Call it
// after an error that the others do not know of; they then end by their launcher
// or their timeout. After an error from Check or Agree it does nothing.
func (g *Group) Abort() {
	if g.link != nil && !g.failedTogether {
		_ = g.link.Fail(errors.New("this rank gave up"))
	}
}

// Close leaves the group and closes the device. Close the machines and
// the solver first.
func (g *Group) Close() (err error) {
	if g.closed {
		return nil
	}
	g.closed = true
	abort := g.link != nil && g.link.Err() != nil
	for _, link := range []*backend.Link{g.link, g.mpi} {
		if link != nil {
			err = errors.Join(err, link.Transport.Close(abort || link.Err() != nil))
			_ = link.Fail(errors.New("the group is closed"))
		}
	}
	if g.device != nil {
		err = errors.Join(err, g.device.Close())
	}
	if err != nil {
		return fmt.Errorf("dist: %w", err)
	}
	return nil
}
