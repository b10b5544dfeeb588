package program

import "github.com/octocoral-ml/octocoral/internal/backend"

// ChunkElements bounds a temporary that an op can make and use up in pieces:
// 512 MiB of BF16. Only tests change it.
var ChunkElements = 1 << 28

// Builder is a list of kernels under construction.
type Builder struct {
	// Site names the layer that the next kernels belong to.
	Site string
	// Prologues lets a product of few rows compute its own input. A norm's last bits then differ from a cast's.
	Prologues bool

	kernels  []backend.Kernel
	sites    []string
	pinned   []*backend.Buffer
	borrowed *Slab
}

// Emit appends a kernel, which must not change afterwards.
func (b *Builder) Emit(k backend.Kernel) {
	b.kernels = append(b.kernels, k)
	b.sites = append(b.sites, b.Site)
}

// Len returns the number of kernels so far.
func (b *Builder) Len() int { return len(b.kernels) }

// Pin keeps a temporary readable after the program has run.
func (b *Builder) Pin(t backend.Tensor) { b.pinned = append(b.pinned, t.Buffer) }

// PinAll pins every temporary recorded so far.
func (b *Builder) PinAll() {
	for _, k := range b.kernels {
		backend.Visit(k, func(t backend.Tensor, _ backend.Access) { b.Pin(t) })
	}
}
