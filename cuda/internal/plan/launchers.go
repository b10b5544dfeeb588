package plan

import (
	"fmt"
	"math/bits"
	"unsafe"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// matrix.cuh explains runs, and tile.cuh tiles.
const (
	runLength   = 8
	tileSide    = 128
	tileThreads = 256
	warpLanes   = 32
	// maxSize keeps the bytes of an FP32 row within 32 bits.
	maxSize = 1<<30 - 1
)

func blocksFor(count, each int) int { return (count + each - 1) / each }

// line is a one-dimensional launch.
func line(blocks, threads int) geometry {
	return geometry{grid: dim3{x: blocks}, block: dim3{x: threads}}
}

// tiled gives each tile of a matrix a block.
func tiled(t backend.Tensor) geometry {
	return line(blocksFor(t.Rows, tileSide)*blocksFor(t.Cols, tileSide), tileThreads)
}

// byRun gives each run of a matrix a thread.
func byRun(rows, cols int) geometry {
	return line(blocksFor(rows*blocksFor(cols, runLength), tileThreads), tileThreads)
}

// threadsFor returns whole warps, up to most threads, that take about runs runs each of length elements.
func threadsFor(length, runs, most int) int {
	return min(backend.RoundUp(blocksFor(length, runs*runLength), warpLanes), most)
}

// defines turns names and values, in pairs, into a variant's defines.
func defines(pairs ...any) []string {
	list := make([]string, 0, len(pairs)/2)
	for i := 0; i < len(pairs); i += 2 {
		value := pairs[i+1]
		if format, ok := value.(quant.Format); ok {
			value = int(format) // as in SharedEnums
		}
		list = append(list, fmt.Sprintf("%v=%v", pairs[i], value))
	}
	return list
}

// optionalFormat is the define for a tensor that may be absent.
func optionalFormat(t backend.Tensor) any {
	if !t.Present() {
		return "kAbsent"
	}
	return t.Format
}

// aligned reports whether the present tensors meet matrix.cuh's ALIGNED. One that
// has no place yet will get an aligned one.
func aligned(tensors ...backend.Tensor) bool {
	for _, t := range tensors {
		if t.Present() && (t.Cols%runLength != 0 || address(t)%uint64(min(backend.Bits(t.Format), 16)) != 0) {
			return false
		}
	}
	return true
}

// size32 returns n as common.cuh's Size.
func (p *plan) size32(n int) uint32 {
	if n > maxSize {
		p.fail(fmt.Errorf("a side of %d is beyond the GPU kernels' limit of %d", n, maxSize))
	}
	return uint32(n)
}

// launchSized is launch for a kernel whose int arguments are all Sizes.
func (p *plan) launchSized(v variant, g geometry, args ...any) {
	for i, arg := range args {
		if n, ok := arg.(int); ok {
			args[i] = p.size32(n)
		}
	}
	p.launch(v, g, args...)
}

func flatten(t backend.Tensor) backend.Tensor { return t.Reshape(1, t.Len()) }

// tableOf returns device memory holding count records, which are made once every
// tensor has its place. T is made of SharedStructs.
func tableOf[T any](p *plan, count int, record func(i int) T) backend.Tensor {
	var one T
	return p.table(count*int(unsafe.Sizeof(one)), func(dst []byte) {
		for i := range backend.As[T](dst) {
			backend.As[T](dst)[i] = record(i)
		}
	})
}

func flag(set bool) int32 {
	if set {
		return 1
	}
	return 0
}

// sideShift gives a block's side as scales.cuh's BlockScales takes it.
func sideShift(side int) int32 {
	if side == 0 {
		return 31
	}
	return int32(bits.TrailingZeros(uint(side)))
}
