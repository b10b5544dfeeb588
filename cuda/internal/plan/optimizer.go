package plan

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// batch is the work that one variant of a multi-tensor kernel can do in one launch.
type batch[T any] struct {
	settings []string
	members  []T
}

// batches keeps them in order of first appearance, so that sums have a fixed order.
type batches[T any] []batch[T]

func (b *batches[T]) add(settings []string, members ...T) {
	at := slices.IndexFunc(*b, func(other batch[T]) bool { return slices.Equal(other.settings, settings) })
	if at < 0 {
		at, *b = len(*b), append(*b, batch[T]{settings: settings})
	}
	(*b)[at].members = append((*b)[at].members, members...)
}

// chunkArgs is the chunk of a gradient whose squares one block sums.
type chunkArgs struct {
	codes uint64 `c:"const void*"`
	scale uint64 `c:"const float*"`
	count int64
}

func (p *plan) gradNorm(k *backend.GradNorm) {
	const chunkLength = tileThreads * 8 * runLength
	var work batches[backend.Packed]
	total := 0
	for _, grad := range k.Grads {
		all := flatten(grad.Codes)
		settings := defines("FORMAT", all.Format, "ALIGNED", aligned(all))
		for first := 0; first < all.Cols; first += chunkLength {
			grad.Codes = all.Reshape(all.Cols, 1).Slice(first, min(chunkLength, all.Cols-first))
			work.add(settings, grad)
			total++
		}
	}
	squares, done := p.scratch(quant.FP32, total, 1), 0
	for _, b := range work {
		chunks := tableOf(p, len(b.members), func(i int) chunkArgs {
			chunk := b.members[i]
			return chunkArgs{address(chunk.Codes), address(chunk.Scale), int64(chunk.Codes.Len())}
		})
		p.launch(variant{"optimizer/grad_norm.cu", "grad_squares", b.settings}, line(len(b.members), tileThreads), chunks, squares.Slice(done, len(b.members)))
		done += len(b.members)
	}
	p.launch(variant{"optimizer/totals.cu", "grad_norm_finish", nil}, line(1, 1024), squares, total, k.Scale, k.Clip, p.control)
}

type adamTensor struct {
	backend.AdamTensor
	targets  *targets
	measured backend.Tensor
}

// storedArgs is a backend.Packed that is FP32, or has one scale.
type storedArgs struct {
	codes uint64 `c:"void*"`
	scale uint64 `c:"float*"`
}

func storedAt(p backend.Packed) storedArgs { return storedArgs{address(p.Codes), address(p.Scale)} }

// adamTileArgs is one block's work: a tensor's place in its table, and a tile of it.
type adamTileArgs struct{ tensor, number uint32 }

// adamArgs is one tensor to update.
type adamArgs struct {
	weight, grad, first, second storedArgs
	// measured has the weight's, then the two moments'.
	measured         uint64 `c:"struct Measured*"`
	dense            uint64 `c:"void*"`
	rows, cols       uint32
	rateScale, decay float32
	stream           uint32
	denseFormat      int32
	targets          [2]targetArgs
}

func (t adamTensor) args() adamArgs {
	return adamArgs{
		weight: storedAt(t.Weight), grad: storedAt(t.Grad), first: storedAt(t.M), second: storedAt(t.V),
		measured: address(t.measured), dense: address(t.Dense), rows: uint32(t.Weight.Codes.Rows), cols: uint32(t.Weight.Codes.Cols),
		rateScale: t.RateScale, decay: t.Decay, stream: t.Stream, denseFormat: int32(t.Dense.Format), targets: t.targets.args(),
	}
}

func (t adamTensor) scaled() bool {
	return t.Weight.Scale.Present() || t.M.Scale.Present() || t.V.Scale.Present()
}

func (p *plan) adamW(k *backend.AdamW) {
	var work batches[adamTensor]
	for _, tensor := range k.Tensors {
		t := adamTensor{AdamTensor: tensor, targets: p.newTargets(tensor.Rows, tensor.Cols)}
		p.size32(max(t.Weight.Codes.Rows, t.Weight.Codes.Cols))
		if t.scaled() {
			t.measured = p.zeroed(quant.FP32, 3, 2)
		}
		work.add(slices.Concat(t.targets.defines(), defines(
			"WEIGHT", t.Weight.Codes.Format, "GRAD", t.Grad.Codes.Format, "FIRST", t.M.Codes.Format, "SECOND", t.V.Codes.Format,
			"ALIGNED", aligned(t.Weight.Codes, t.Grad.Codes, t.M.Codes, t.V.Codes, t.Dense, t.Rows.Codes, t.Cols.Codes),
		)), t)
	}
	for _, b := range work {
		var tiles []adamTileArgs
		for i, t := range b.members {
			for number := range tiled(t.Weight.Codes).grid.x {
				tiles = append(tiles, adamTileArgs{uint32(i), uint32(number)})
			}
		}
		tensorTable := tableOf(p, len(b.members), func(i int) adamArgs { return b.members[i].args() })
		tileTable := tableOf(p, len(tiles), func(i int) adamTileArgs { return tiles[i] })
		launch := func(measure bool) {
			pass := defines("MEASURE", measure, "KEEP_PATCH", measure && b.members[0].targets.measureBlocks())
			p.launch(variant{"optimizer/adamw.cu", "adamw", slices.Concat(b.settings, pass)}, line(len(tiles), tileThreads),
				tensorTable, tileTable, k.Beta1, k.Beta2, k.Epsilon, k.Seed, p.control)
		}
		if t := b.members[0]; t.scaled() || t.targets.measure() {
			launch(true)
		}
		launch(false)
	}
}
