package plan

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/octocoral-ml/octocoral/cuda/internal/cublaslt"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// variant is an extern "C" kernel of an embedded .cu file, compiled with defines
// of the form "NAME=VALUE". Variants of one file and defines share a module.
type variant struct {
	file, entry string
	defines     []string
}

// dim3 is the extent of a grid or a block. Zero stands for 1.
type dim3 struct{ x, y, z int }

func (d dim3) sides() [3]int { return [3]int{cmp.Or(d.x, 1), cmp.Or(d.y, 1), cmp.Or(d.z, 1)} }

// geometry is the shape of a launch, with its dynamic shared memory in bytes.
type geometry struct {
	grid, block dim3
	shared      int
}

// check applies the limits that every supported GPU has.
func (g geometry) check() error {
	grid, block := g.grid.sides(), g.block.sides()
	if min(grid[0], grid[1], grid[2]) < 1 || grid[0] > math.MaxInt32 || max(grid[1], grid[2]) > math.MaxUint16 {
		return fmt.Errorf("the grid %v is beyond CUDA's limits", grid)
	}
	if min(block[0], block[1], block[2]) < 1 || block[0]*block[1]*block[2] > 1024 || block[2] > 64 {
		return fmt.Errorf("the block %v is beyond CUDA's limits", block)
	}
	return nil
}

// Argument is a kernel's parameter: a tensor's address or, without one, bits.
type Argument struct {
	tensor backend.Tensor
	bits   uint64
	size   int
}

// NewArgument takes a backend.Tensor (a pointer, null if absent), an int (long long),
// an int32, uint32, uint64 or float32, or a bool (int).
func NewArgument(value any) (Argument, error) {
	switch v := value.(type) {
	case backend.Tensor:
		return Argument{tensor: v, size: 8}, nil
	case int:
		return Argument{bits: uint64(v), size: 8}, nil
	case uint64:
		return Argument{bits: v, size: 8}, nil
	case int32:
		return Argument{bits: uint64(uint32(v)), size: 4}, nil
	case uint32:
		return Argument{bits: uint64(v), size: 4}, nil
	case float32:
		return Argument{bits: uint64(math.Float32bits(v)), size: 4}, nil
	case bool:
		if v {
			return Argument{bits: 1, size: 4}, nil
		}
		return Argument{size: 4}, nil
	default:
		return Argument{}, fmt.Errorf("a kernel cannot take a %T", value)
	}
}

// Size returns the bytes of the parameter.
func (a Argument) Size() int { return a.size }

// Slot returns the argument's 8 bytes, once tensors have their places.
func (a Argument) Slot() uint64 { return address(a.tensor) | a.bits }

// Address returns where a tensor starts on the device, or 0 for an absent one.
func Address(t backend.Tensor) uintptr {
	if !t.Present() {
		return 0
	}
	return t.Buffer.Address + uintptr(t.Offset)
}

// address is Address as a kernel's tables hold it.
func address(t backend.Tensor) uint64 { return uint64(Address(t)) }

// region is a part of a program's own memory, laid out before it has a place.
type region struct {
	parts      []regionPart
	next, size int
}

type regionPart struct {
	buffer *backend.Buffer
	offset int
	fill   func(dst []byte) // for a table
}

func (r *region) take(t backend.Tensor, fill func([]byte)) backend.Tensor {
	r.parts = append(r.parts, regionPart{t.Buffer, r.next, fill})
	r.next += backend.RoundUp(t.Size(), backend.Alignment)
	r.size = max(r.size, r.next)
	return t
}

func (r *region) place(base uintptr) {
	for _, part := range r.parts {
		part.buffer.Address = base + uintptr(part.offset)
	}
}

// plan turns backend kernels into steps. It needs no GPU.
type plan struct {
	arch            int // 80, 89, 90
	multiprocessors int
	control         backend.Tensor
	info            backend.Info
	// supported, if set, says whether cuBLASLt can do all of a problem itself.
	supported func(cublaslt.Problem) bool

	steps                         []Step
	kernels                       int // how many have been planned
	scratches, zeros, tableMemory region
	waiting                       []waitingSum
	waitingMemory                 region // their partials
	asides                        region // the workspace of the second stream's products
	forked                        bool   // whether the second stream has work that nothing waits for
	// written has the parts of each buffer that the kernels so far write.
	written map[*backend.Buffer][]backend.Tensor
	err     error
}

// addAll plans kernels in order, and stops at the first that fails.
func (p *plan) addAll(kernels []backend.Kernel) error {
	p.written = map[*backend.Buffer][]backend.Tensor{}
	for _, k := range kernels {
		p.scratches.next = 0
		if p.add(k); p.err != nil {
			return fmt.Errorf("kernel %d (%T): %w", p.kernels, k, p.err)
		}
		backend.Visit(k, func(t backend.Tensor, access backend.Access) {
			if access&backend.Writes != 0 {
				p.written[t.Buffer] = append(p.written[t.Buffer], t)
			}
		})
		p.kernels++
	}
	p.addUpSums(p.kernels - 1)
	p.join(p.kernels - 1)
	return p.err
}

// launch adds a call of v, with arguments that NewArgument takes.
func (p *plan) launch(v variant, g geometry, args ...any) {
	if err := g.check(); err != nil {
		p.fail(fmt.Errorf("%s: %w", v.entry, err))
	}
	l := &Launch{Module: v.module(), Entry: v.entry, Grid: g.grid.sides(), Block: g.block.sides(), Shared: g.shared, Args: make([]Argument, len(args))}
	for i, value := range args {
		var err error
		if l.Args[i], err = NewArgument(value); err != nil {
			p.fail(fmt.Errorf("argument %d of %s: %w", i, v.entry, err))
		}
	}
	p.steps = append(p.steps, Step{Kernel: p.kernels, Launch: l})
}

// overlap lets the last launch start before the one before it ends, as ptx/overlap.cuh explains,
// unless an earlier kernel writes any of the tensors that it reads early.
func (p *plan) overlap(early ...backend.Tensor) {
	last := len(p.steps) - 1
	if p.arch == 90 && last > 0 && p.steps[last-1].Launch != nil && !p.forked {
		p.steps[last].Launch.Overlaps = !slices.ContainsFunc(early, p.isWritten)
	}
}

func (p *plan) isWritten(t backend.Tensor) bool {
	return slices.ContainsFunc(p.written[t.Buffer], func(w backend.Tensor) bool {
		return w.Offset < t.Offset+t.Size() && t.Offset < w.Offset+w.Size()
	})
}

// scratch returns a tensor of undefined contents that lasts for the kernel being
// planned. Other kernels use the same memory.
func (p *plan) scratch(format quant.Format, rows, cols int) backend.Tensor {
	return p.scratches.take(backend.NewTensor(format, rows, cols), nil)
}

// zeroed returns a tensor of its own that is cleared at the start of every run.
func (p *plan) zeroed(format quant.Format, rows, cols int) backend.Tensor {
	return p.zeros.take(backend.NewTensor(format, rows, cols), nil)
}

// table returns size bytes of constant data. fill gets them zeroed, once every
// tensor has its place, so it may call address. It may also call fail.
func (p *plan) table(size int, fill func(dst []byte)) backend.Tensor {
	return p.tableMemory.take(backend.NewTensor(quant.E8M0, 1, size), fill)
}

// fail makes planning end with err, unless it has failed already.
func (p *plan) fail(err error) {
	if p.err == nil {
		p.err = err
	}
}

// size returns the bytes that the program needs for itself.
func (p *plan) size() int {
	return p.zeros.size + p.tableMemory.size + p.scratches.size + p.waitingMemory.size + p.asides.size
}

// place puts the zeroed tensors, the tables and the scratch at base, in that
// order, and returns the contents of the tables.
func (p *plan) place(base uintptr) []byte {
	p.zeros.place(base)
	p.tableMemory.place(base + uintptr(p.zeros.size))
	p.scratches.place(base + uintptr(p.zeros.size+p.tableMemory.size))
	p.waitingMemory.place(base + uintptr(p.size()-p.asides.size-p.waitingMemory.size))
	p.asides.place(base + uintptr(p.size()-p.asides.size))
	contents := backend.Bytes(make([]uint64, p.tableMemory.size/8))
	for _, part := range p.tableMemory.parts {
		end := part.offset + part.buffer.Size
		part.fill(contents[part.offset:end:end])
	}
	return contents
}
