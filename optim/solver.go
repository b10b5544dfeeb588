package optim

import (
	"errors"
	"runtime"

	"github.com/octocoral-ml/octocoral/internal/hidden"
	"github.com/octocoral-ml/octocoral/internal/weights"
)

// ErrDiverged is in the error that ends a long run of skipped steps.
var ErrDiverged = errors.New("training diverged")

type solverField = hidden.Field[weights.Solver]

// solver has the methods that all of the package's solvers share.
type solver struct {
	solverField
	core *core
}

func newSolver(options AdamWOptions, m method) solver {
	c := &core{options: options, method: m, moments: momentsByOwner{}}
	// Code written for the stock solvers never calls Close.
	runtime.AddCleanup(c, momentsByOwner.free, c.moments)
	return solver{solverField: hidden.New[weights.Solver](c), core: c}
}

// state gives a solver that no constructor made the state of a closed one.
func (s *solver) state() *core {
	if s.core == nil {
		return new(core)
	}
	return s.core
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
func (s *solver) Stats() Stats { return s.state().stats }

// Close frees the moments. Close the solver's machines first.
func (s *solver) Close() error {
	c := s.state()
	if c.machines > 0 {
		return errors.New("optim: a machine still uses the solver: close it first")
	}
	c.moments.free()
	c.moments = nil
	return nil
}
