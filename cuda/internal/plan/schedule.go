package plan

import (
	"slices"

	"github.com/octocoral-ml/octocoral/cuda/internal/cublaslt"
	"github.com/octocoral-ml/octocoral/internal/backend"
)

// GPU is all that planning knows of a device.
type GPU struct {
	Arch            int // 80, 89, 90
	Multiprocessors int
	Info            backend.Info
	// Supports, if set, says whether cuBLASLt can do all of a problem itself.
	Supports func(cublaslt.Problem) bool
}

// Schedule is a finished plan: what an engine starts, and the memory that this needs.
type Schedule struct {
	Steps []Step
	// Kernels is how many backend kernels the steps serve.
	Kernels int
	// Size is the bytes of the schedule's own memory. Each run clears the first Zeroed.
	Size, Zeroed int
	// Place puts that memory at base, and returns the tables to store after its zeroed bytes.
	Place func(base uintptr) (tables []byte, err error)
}

// Step is a launch, a product, an exchange or a join, and the index of the kernel that it serves.
type Step struct {
	Kernel   int
	Launch   *Launch
	Product  *Product
	Exchange *backend.Exchange
	// Aside puts the step on the second stream, and Join waits for that stream.
	Aside, Join bool
}

// Launch is one call of an extern "C" kernel.
type Launch struct {
	Module      Module
	Entry       string
	Grid, Block [3]int
	Shared      int // bytes of dynamic shared memory
	Args        []Argument
	// Overlaps says that the kernel waits for the one before by itself.
	Overlaps bool
}

// For plans kernels for a GPU. Control is the control block that they share.
func For(g GPU, control backend.Tensor, kernels []backend.Kernel) (*Schedule, error) {
	p := &plan{arch: g.Arch, multiprocessors: g.Multiprocessors, control: control, info: g.Info, supported: g.Supports}
	if err := p.addAll(kernels); err != nil {
		return nil, err
	}
	return p.schedule(), nil
}

func (p *plan) schedule() *Schedule {
	return &Schedule{
		Steps: p.steps, Kernels: p.kernels, Size: p.size(), Zeroed: p.zeros.size,
		Place: func(base uintptr) ([]byte, error) {
			tables := p.place(base) // filling one may fail the plan
			return tables, p.err
		},
	}
}

// Modules returns those that the schedule launches, each once.
func (s *Schedule) Modules() []Module {
	var modules []Module
	seen := map[Module]bool{}
	for _, step := range s.Steps {
		if l := step.Launch; l != nil && !seen[l.Module] {
			seen[l.Module] = true
			modules = append(modules, l.Module)
		}
	}
	return modules
}

// WaitsForHost reports whether some exchange passes through the host, which no graph can hold.
func (s *Schedule) WaitsForHost() bool {
	return slices.ContainsFunc(s.Steps, func(step Step) bool {
		return step.Exchange != nil && !step.Exchange.Link.Transport.OnDevice()
	})
}
