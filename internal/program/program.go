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
	// link is set if the kernels exchange with other ranks, and sends is the bytes of a run.
	link  *backend.Link
	sends int64
}

// Run sends control to the device, runs the kernels, waits for them, and reads
// control back, and with it any small results.
func (p *Program) Run(control *backend.Control, results ...backend.Readback) error {
	if p.link == nil {
		return p.run(control, results)
	}
	p.link.Sent.Add(p.sends)
	return p.link.Guard(func() error { return p.run(control, results) })
}

func (p *Program) run(control *backend.Control, results []backend.Readback) error {
	bytes := backend.Bytes(unsafe.Slice(control, 1))
	if err := p.heap.Write(p.control, bytes); err != nil {
		return err
	}
	if err := p.compiled.Run(); err != nil {
		return err
	}
	return p.heap.ReadAll(append([]backend.Readback{{Dst: bytes, Src: p.control}}, results...))
}

// RunOnce links, runs and releases b, whose outputs must have persistent places.
func RunOnce(heap *backend.Heap, b *Builder, control *backend.Control) error {
	return NewScope(heap).runOnce(b, control)
}

func (s *Scope) runOnce(b *Builder, control *backend.Control) error {
	defer s.Close()
	linked := s.Link(false, b)
	if err := s.Err(); err != nil {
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
		// A kernel may name the program's own control block.
		if err := (&Scope{Heap: p.heap, control: p.control}).runOnce(&single, control); err != nil {
			return "", err
		}
		if site != "" {
			continue
		}
		found := control.NonFinite != flagged
		backend.Visit(k, func(t backend.Tensor, _ backend.Access) {
			if !found && err == nil && (t.Format == quant.FP32 || t.Format == quant.BF16) {
				var values []float32
				values, err = backend.ReadFloats(p.heap, t)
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
