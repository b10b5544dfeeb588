package program

import (
	"unsafe"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

// Program is a compiled list of kernels, with the layer that each belongs to.
type Program struct {
	kernels  []backend.Kernel
	sites    []string
	heap     *backend.Heap
	control  backend.Tensor
	compiled backend.Program
}

// Run sends control to the device, runs the kernels, waits for them, and reads
// control back.
func (p *Program) Run(control *backend.Control) error {
	bytes := backend.Bytes(unsafe.Slice(control, 1))
	if err := p.heap.Write(p.control, bytes); err != nil {
		return err
	}
	if err := p.compiled.Run(); err != nil {
		return err
	}
	return p.heap.Read(bytes, p.control)
}

// RunOnce links, runs and releases b, whose outputs must have lasting places.
func RunOnce(heap *backend.Heap, b *Builder, control *backend.Control) error {
	scope := NewScope(heap)
	defer scope.Close()
	linked := scope.Link(false, b)
	if err := scope.Err(); err != nil {
		return err
	}
	return linked[0].Run(control)
}

// Trace has the effect of Run, slowly: it runs one kernel at a time, and
// returns the site of the first that meets a NaN or an Inf, or "" if none does.
func (p *Program) Trace(control *backend.Control) (site string, err error) {
	for i, k := range p.kernels {
		flagged := control.NonFinite
		var single Builder
		single.Emit(k)
		if err := RunOnce(p.heap, &single, control); err != nil {
			return "", err
		}
		if site != "" {
			continue
		}
		found := control.NonFinite != flagged
		backend.Visit(k, func(t *backend.Tensor) {
			if !found && err == nil && (t.Format == quant.FP32 || t.Format == quant.BF16) {
				var values []float32
				values, err = backend.ReadFloats(p.heap, *t)
				found = !numeric.AllFinite(values)
			}
		})
		if err != nil {
			return "", err
		}
		if found {
			site = p.sites[i]
		}
	}
	return site, nil
}
