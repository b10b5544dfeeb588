package autograd_test

import "github.com/octocoral-ml/octocoral/autograd"

// Device and Ledger are aliases, which apidiff does not look into.
var (
	_ interface {
		Name() string
		Model() string
		Memory() autograd.Ledger
		Close() error
	} = (*autograd.Device)(nil)
	_ = func(l autograd.Ledger) []int64 {
		return []int64{l.Weights, l.Copies, l.Gradients, l.Moments, l.Scales, l.Activations, l.Workspace, l.Total, l.Peak}
	}
)
