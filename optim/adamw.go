package optim

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/octocoral-ml/octocoral/internal/hidden"
	"github.com/octocoral-ml/octocoral/internal/weights"
)

// ErrDiverged is in the error that ends a long run of skipped steps.
var ErrDiverged = errors.New("training diverged")

type solverField = hidden.Field[weights.Solver]

// AdamW is Adam with decoupled weight decay. It is a gorgonia.Solver.
//
// A step whose gradients, or whose casts, hold a NaN or an Inf is skipped and
// counted. It changes no weight, moment or scale, and the schedule waits.
type AdamW struct {
	solverField
	core *core
}

// NewAdamW returns a solver with no state yet: moments are made on first use.
func NewAdamW(options AdamWOptions) (*AdamW, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("optim: %w", err)
	}
	c := &core{options: options, moments: momentsByOwner{}}
	// Code written for the stock solvers never calls Close.
	runtime.AddCleanup(c, momentsByOwner.free, c.moments)
	return &AdamW{solverField: hidden.New[weights.Solver](c), core: c}, nil
}

// state gives a solver that NewAdamW did not make the state of a closed one.
func (a *AdamW) state() *core {
	if a.core == nil {
		return new(core)
	}
	return a.core
}

// Stats describes a solver's progress.
type Stats struct {
	// Steps counts the steps taken, and Skipped those that were not.
	Steps, Skipped int
	// Rate is the latest step's learning rate.
	Rate float64
	// GradNorm is the global norm of the latest step's gradients, before clipping.
	GradNorm float64
}

// Stats returns the solver's progress.
func (a *AdamW) Stats() Stats { return a.state().stats }

// Close frees the moments. Close the solver's machines first.
func (a *AdamW) Close() error {
	c := a.state()
	if c.machines > 0 {
		return errors.New("optim: a machine still uses the solver: close it first")
	}
	c.moments.free()
	c.moments = nil
	return nil
}
