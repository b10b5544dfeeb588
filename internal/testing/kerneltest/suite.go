// Package kerneltest checks any backend.Engine against the reference engine,
// through the Engine interface alone, and times its main kernels.
//
// A Case declares tensors and kernels on a Setup. Every tensor lies between guard
// bytes and starts poisoned unless it is an input. After each Stage, every byte
// must equal the reference's, except in the tensors that were given a Bound.
package kerneltest

import (
	"slices"
	"strings"
	"testing"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// Case is one comparison with the reference.
type Case struct {
	// Name starts with the kernel's name and a slash. It also seeds the data.
	Name string
	// Short keeps the case under go test -short.
	Short bool
	// Build is called once for each engine, and must do the same each time.
	Build func(*Setup)
}

// Cases returns the whole suite for an engine with these capabilities.
func Cases(info backend.Info) []Case {
	return slices.Concat(
		schemeCases(), pairCases(), delayedCases(), denseCases(), sourceCases(),
		operationCases(), viewCases(), halvesCases(), scatterCases(), reduceCases(),
		widenCases(), addCases(), historyCases(), measureCases(),
		estimateCases(), gradNormCases(), adamCases(), momentumCases(), muonCases(), newtonSchulzCases(), wireCases(),
		matMulCases(), batchedCases(), fp8MatMulCases(info), chainCases(info),
		normBackwardCases(), attentionCases(), embedCases(), lossCases(),
		packedProductCases(), prologueCases(), storedEmbedCases(), cachedAttentionCases(), largestCases(),
	)
}

// Kernels returns every kernel that Run would give such an engine, without
// computing anything. Their buffers have no places.
func Kernels(info backend.Info) []backend.Kernel {
	var kernels []backend.Kernel
	for _, c := range Cases(info) {
		kernels = append(kernels, c.Kernels()...)
	}
	return kernels
}

// Kernels returns the case's own, in the same way.
func (c Case) Kernels() (kernels []backend.Kernel) {
	for _, stage := range c.declare().stages {
		kernels = append(kernels, stage.kernels...)
	}
	return kernels
}

// Run checks the whole suite in parallel subtests, which outlive the call: close
// the engine in t.Cleanup.
func Run(t *testing.T, engine backend.Engine) {
	t.Helper()
	RunCases(t, engine, Cases(engine.Info()))
}

// RunCases is Run for the given cases.
func RunCases(t *testing.T, engine backend.Engine, cases []Case) {
	t.Helper()
	cases = slices.DeleteFunc(slices.Clone(cases), func(c Case) bool { return testing.Short() && !c.Short })
	if len(cases) == 0 {
		t.Fatal("no case would run: mark one as Short")
	}
	for _, c := range cases {
		t.Run(strings.ReplaceAll(c.Name, " ", ","), func(t *testing.T) {
			t.Parallel()
			if err := c.Check(engine); err != nil {
				t.Error(err)
			}
		})
	}
}
