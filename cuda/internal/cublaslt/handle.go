package cublaslt

import (
	"cmp"
	"fmt"
	"unsafe"

	"github.com/ebitengine/purego"
)

// WorkspaceSize is the device memory that a Handle needs, as advised for Hopper.
const WorkspaceSize = 32 << 20

// Handle is cuBLASLt on one device. Its methods, and its Products', need that
// device's context to be current, and must not be called concurrently.
type Handle struct {
	library           *Library
	handle, workspace uintptr
	arch              int // 90 for sm_90
	algorithms        map[Problem]*algorithm
}

// algorithm is a cublasLtMatmulHeuristicResult_t, which starts with the algorithm proper.
type algorithm [12]uint64

// Open returns a handle whose products share a workspace, so they must all run
// on one stream, but for those that are given another.
func (l *Library) Open(workspace uintptr, arch int) (*Handle, error) {
	h := &Handle{library: l, workspace: workspace, arch: arch, algorithms: map[Problem]*algorithm{}}
	if err := l.check(l.Create(&h.handle), "starting cuBLASLt"); err != nil {
		return nil, err
	}
	return h, nil
}

// Close waits for the whole device.
func (h *Handle) Close() error {
	return h.library.check(h.library.Destroy(h.handle), "closing cuBLASLt")
}

// Supports reports whether there is an algorithm for p.
func (h *Handle) Supports(p Problem) bool {
	_, err := h.choose(p)
	return err == nil
}

// choose picks the algorithm for p: the one in tuned.txt, or else the preferred
// candidate. The choice changes low bits, so it depends on neither timing nor addresses.
func (h *Handle) choose(p Problem) (*algorithm, error) {
	if chosen, ok := h.algorithms[p]; ok {
		return chosen, nil
	}
	candidates, preferred, err := h.candidates(p)
	if err != nil {
		return nil, err
	}
	// Another card of this architecture may be offered fewer.
	if place, ok := tuned()[h.key(p)]; ok && place < len(candidates) {
		preferred = place
	}
	h.algorithms[p] = &candidates[preferred]
	return h.algorithms[p], nil
}

// candidates returns the heuristic's algorithms for p, made sound, and the place of the likeliest.
func (h *Handle) candidates(p Problem) (all []algorithm, preferred int, err error) {
	if all, err = h.heuristic(p); err == nil {
		preferred, err = h.makeSound(all, p.K)
	}
	return all, preferred, err
}

// heuristic returns at least one algorithm for p, the likeliest first.
func (h *Handle) heuristic(p Problem) ([]algorithm, error) {
	const (
		preferWorkspace  = 1
		preferReductions = 3
		preferAlignmentA = 5 // then B, C and D
		preferAlignmentD = 8
		reduceInFP32     = 2
	)
	l := h.library
	// The heuristic looks at these addresses, but not behind them.
	standIn := Addresses{Bias: h.workspace + Alignment}
	if p.A.Format.Bits() == 8 {
		standIn.AScales, standIn.BScales = standIn.Bias, standIn.Bias
	}
	d, err := l.describe(p, standIn)
	if err != nil {
		return nil, err
	}
	defer l.destroy(d)

	a := attributes{set: l.SetPreference}
	if err := l.check(l.CreatePreference(&a.descriptor), "creating a preference"); err != nil {
		return nil, err
	}
	defer l.DestroyPreference(a.descriptor)
	setIf(&a, true, preferWorkspace, uint64(WorkspaceSize))
	setIf(&a, true, preferReductions, uint32(reduceInFP32))
	for matrix := int32(preferAlignmentA); matrix <= preferAlignmentD; matrix++ {
		setIf(&a, true, matrix, uint32(Alignment))
	}
	if err := l.check(a.status, "setting a preference"); err != nil {
		return nil, err
	}

	all, found := make([]algorithm, mostCandidates), int32(0)
	status := l.Heuristic(h.handle, d.operation, d.left, d.right, d.out, d.out, a.descriptor, mostCandidates, unsafe.Pointer(&all[0]), &found)
	if status != 0 || found == 0 {
		return nil, fmt.Errorf("cuBLASLt %v has no algorithm on this GPU for %v (%s); install a newer one or choose another recipe",
			l.Version, p, l.StatusName(status))
	}
	return all[:found], nil
}

// Product is a Problem at fixed addresses, ready to run.
type Product struct {
	Problem Problem
	handle  *Handle
	descriptors
	at        Addresses
	algorithm *algorithm
}

// hostScalars are the values of alpha and beta that are not on the device.
var hostScalars = [2]float32{0, 1}

// Prepare chooses an algorithm for p.
func (h *Handle) Prepare(p Problem, at Addresses) (*Product, error) {
	chosen, err := h.choose(p)
	if err != nil {
		return nil, err
	}
	d, err := h.library.describe(p, at)
	if err != nil {
		return nil, err
	}
	if !p.DeviceScalars {
		at.Alpha, at.Beta = uintptr(unsafe.Pointer(&hostScalars[1])), uintptr(unsafe.Pointer(&hostScalars[0]))
		if p.Addend {
			at.Beta = at.Alpha
		}
	}
	return &Product{p, h, d, at, chosen}, nil
}

// Run starts the product on a stream.
func (p *Product) Run(stream uintptr) error {
	h := p.handle
	status, _, _ := purego.SyscallN(h.library.Matmul, h.handle, p.operation,
		p.at.Alpha, p.at.B, p.left, p.at.A, p.right, p.at.Beta, cmp.Or(p.at.Addend, p.at.Out), p.out, p.at.Out, p.out,
		uintptr(unsafe.Pointer(p.algorithm)), cmp.Or(p.at.Workspace, h.workspace), WorkspaceSize, stream)
	return h.library.check(Status(status), "starting a product")
}

// Close releases the product's descriptors.
func (p *Product) Close() { p.handle.library.destroy(p.descriptors) }
