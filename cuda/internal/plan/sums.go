package plan

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// The gradient of a bias or a gain is a sum over rows, which a kernel leaves in parts. A launch that adds up
// one of them is all latency, and only the optimizer wants the result. So they wait, and share a launch.

const (
	// mostWaitingBytes bounds the partials that wait, unless one kernel leaves more.
	mostWaitingBytes = 64 << 20
	// mostWaiting keeps planning linear in a model's depth.
	mostWaiting = 128
)

// sumsArgs is one gradient for sums.cu. The partials have a row for every step of its rows.
type sumsArgs struct {
	partials         uint64 `c:"float*"`
	out              uint64 `c:"float*"`
	rows, cols, step uint32
	accumulate       int32
}

type waitingSum struct {
	partials   backend.Tensor
	out        backend.Gradient
	rows, step int
	// ofNorm picks the order of the additions.
	ofNorm bool
}

// partials returns memory that lasts until the sums that wait are added up.
func (p *plan) partials(rows, cols int) backend.Tensor {
	t := backend.NewTensor(quant.FP32, rows, cols)
	if p.waitingMemory.next+t.Size() > mostWaitingBytes || len(p.waiting) >= mostWaiting {
		p.addUpSums(p.kernels)
	}
	return p.waitingMemory.take(t, nil)
}

// columnPartials returns where the next launches must leave the column sums of every step of a matrix's rows,
// if out is present. Until they are planned, nothing else may ask for partials.
func (p *plan) columnPartials(out backend.Gradient, rows, step int) backend.Tensor {
	if !out.Present() {
		return backend.Tensor{}
	}
	t := p.partials(blocksFor(rows, step), backend.RoundUp(out.Len(), tileSide))
	p.waiting = append(p.waiting, waitingSum{partials: t, out: out, rows: rows, step: step})
	return t
}

// awaitsSums reports whether k names the place of a sum that waits. A temporary's place may have a new owner.
func (p *plan) awaitsSums(k backend.Kernel) (awaits bool) {
	backend.Visit(k, func(t backend.Tensor, _ backend.Access) {
		awaits = awaits || slices.ContainsFunc(p.waiting, func(s waitingSum) bool {
			return address(t) < address(s.out.Tensor)+uint64(s.out.Size()) && address(s.out.Tensor) < address(t)+uint64(t.Size())
		})
	})
	return awaits
}

// addUpSums launches all that wait, as a part of that kernel.
func (p *plan) addUpSums(kernel int) {
	const normThreads, normColumns = 1024, 8
	first := len(p.steps)
	p.addUp(false, "column_sums", tileThreads, tileSide)
	p.addUp(true, "norm_sums", normThreads, normColumns)
	for i := range p.steps[first:] {
		p.steps[first+i].Kernel = kernel
	}
	p.waiting, p.waitingMemory.next = nil, 0
}

func (p *plan) addUp(ofNorm bool, entry string, threads, columns int) {
	sums, blocks := slices.DeleteFunc(slices.Clone(p.waiting), func(s waitingSum) bool { return s.ofNorm != ofNorm }), 0
	for _, s := range sums {
		blocks = max(blocks, blocksFor(s.out.Len(), columns))
	}
	if blocks == 0 {
		return
	}
	table := tableOf(p, len(sums), func(i int) sumsArgs {
		s := sums[i]
		return sumsArgs{address(s.partials), address(s.out.Tensor), uint32(s.rows), uint32(s.out.Len()), uint32(s.step), flag(s.out.Accumulate)}
	})
	p.launchSized(variant{"layers/sums.cu", entry, defines("ALIGNED", true)}, line(len(sums)*blocks, threads), table, blocks)
}
