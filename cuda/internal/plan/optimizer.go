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
