package plan

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
)

func (p *plan) embed(k *backend.Embed) {
	table, block := k.Table, k.Table.Spec.Block
	settings := defines("FORMAT", k.Out.Format, "TABLE", table.Codes.Format, "FACTORS", optionalFormat(table.BlockScales), "ALIGNED", aligned(table.Codes, k.Positions, k.Out))
	p.launchSized(variant{"layers/embed.cu", "embed", settings}, byRun(k.Out.Rows, k.Out.Cols), k.Out.Rows, k.Out.Cols, k.IDs,
		table.Codes, table.BlockScales, sideShift(block.Rows), sideShift(block.Cols), table.Scale, k.Positions, max(k.Period, 1), k.Lengths, k.Out)
}

func (p *plan) embedBackward(k *backend.EmbedBackward) {
	rows, cols := k.DOut.Rows, k.DOut.Cols
	settings := defines("FORMAT", k.DOut.Format, "TABLE", k.DOut.Format, "FACTORS", "kAbsent", "ALIGNED", aligned(k.DOut, k.DTable.Tensor, k.DPositions.Tensor))
	if out := k.DPositions; out.Present() {
		p.launchSized(variant{"layers/embed.cu", "embed_backward_positions", settings}, byRun(out.Rows, cols),
			rows, cols, k.DOut, k.Period, out.Rows, out.Tensor, out.Accumulate)
	}
	out := k.DTable
	if !out.Present() {
		return
	}
	spans := p.zeroed(backend.Int32, out.Rows, 2)
	p.launchSized(variant{"layers/embed.cu", "embed_find_spans", settings}, line(blocksFor(rows, tileThreads), tileThreads), rows, k.IDs, spans)
	// A small vocabulary has few rows with many tokens each, and so needs wide blocks.
	warps := min(max(rows/out.Rows/4, 4), 16)
	g := geometry{
		grid:   dim3{x: out.Rows, y: blocksFor(cols, warpLanes*runLength)},
		block:  dim3{x: warps * warpLanes},
		shared: warps * warpLanes * runLength * 4,
	}
	p.launchSized(variant{"layers/embed.cu", "embed_backward_table", settings}, g, rows, cols, k.IDs, spans, k.DOut, out.Tensor, out.Accumulate)
}

func (p *plan) crossEntropy(k *backend.CrossEntropy) {
	// This much shared memory suits every GPU, and fits a Hopper multiprocessor twice.
	const cacheLimit, ownBytes = 99 << 10, 256
	logits, runBytes := k.Logits, k.Logits.Format.Bits()
	threads, room := 512, cacheLimit-ownBytes
	if logits.Cols > room && p.arch == 90 && k.Counted.Present() {
		// Most of such a row would wait in L2, which has room for that only if each multiprocessor takes one row.
		// That orders the sum differently, so autograd.HeadLoss, whose bits are promised, does without.
		threads, room = 1024, hopperSharedBytes-ownBytes
	}
	g := line(logits.Rows, threadsFor(logits.Cols, 4, threads))
	runs := blocksFor(logits.Cols, runLength)
	g.shared = min(runs, room/runBytes) * runBytes
	var cached any = "cols"
	if g.shared < runs*runBytes {
		cached = g.shared / runBytes * runLength
	}
	settings := defines("FORMAT", logits.Format, "THREADS", threads, "CACHED", cached, "ALIGNED", aligned(logits))
	p.launchSized(variant{"layers/cross_entropy.cu", "cross_entropy", settings}, g,
		logits.Cols, logits, k.Targets, k.Losses, k.GradScale, k.Counted, k.Factor, k.LogSums)
}

func (p *plan) largest(k *backend.Largest) {
	const blockKeys = 16 * tileThreads
	values, keys, stride, cols, count := k.In.Tensor, backend.Tensor{}, k.In.Cols, k.In.Count, k.Out.Cols/2
	for blocks := 0; blocks != 1; {
		var kept backend.Tensor
		if blocks = blocksFor(cols, blockKeys); blocks > 1 {
			kept = p.scratch(backend.Int32, k.Out.Rows, blocks*k.Out.Cols)
		}
		p.launchSized(variant{"layers/largest.cu", "largest", defines("FORMAT", k.In.Format)}, geometry{grid: dim3{x: blocks, y: k.Out.Rows}, block: dim3{x: tileThreads}},
			values, keys, stride, cols, count, kept, k.Out, p.control)
		p.overlap()
		values, keys, stride, cols = backend.Tensor{}, kept, blocks*count, blocks*count
	}
}
