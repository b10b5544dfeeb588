package trainer

import (
	"fmt"
	"strings"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/optim"
)

// Solver names a method. The zero value is AdamW.
type Solver string

// The solvers. Muon updates the blocks' matrices, and leaves all else to AdamW.
const (
	AdamW Solver = "adamw"
	Muon  Solver = "muon"
)

// ParseSolver ignores letter case.
func ParseSolver(name string) (Solver, error) {
	s := Solver(strings.ToLower(strings.TrimSpace(name)))
	if s != AdamW && s != Muon {
		return "", fmt.Errorf("unknown solver %q: use %s or %s", name, AdamW, Muon)
	}
	return s, nil
}

type solver interface {
	gorgonia.Solver
	Stats() optim.Stats
	Snapshot(params []*autograd.Param) ([]checkpoint.Tensor, map[string]string, error)
	Restore(file *checkpoint.File, params []*autograd.Param) error
	Close() error
}

func newSolver(c model.Config, s Settings) (solver, error) {
	options := optim.AdamWOptions{
		Rate: s.Rate, Schedule: optim.WarmupCosine(s.Warmup, s.Steps, 0.1),
		Beta1: 0.9, Beta2: 0.95, Clip: s.Clip, Level: s.Level, Seed: s.Seed,
		// Decay would pull the norms' gains toward zero, and biases are too few to overfit.
		Groups: []optim.Group{{Match: func(_ string, shape []int) bool { return len(shape) == 2 }, WeightDecay: s.WeightDecay}},
	}
	if s.Solver != Muon {
		return optim.NewAdamW(options)
	}
	hidden := c.HiddenMatrices()
	return optim.NewMuon(optim.MuonOptions{
		AdamWOptions: options,
		Match:        func(name string, _ []int) bool { return hidden[name] != nil },
		Split:        func(name string, _ []int) []int { return hidden[name] },
	})
}
