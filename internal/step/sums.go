package step

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// mostFP8Terms is how many terms a step may add up in an E4M3 gradient. Each addition
// rounds the total again, by 2.7% on average, so n terms leave an error of up to
// 2.7% * sqrt((n+1)/2), and from 32 on a typical term rounds away altogether. Four keep
// the norm within 1% and the error within 6%, with the ranks' rounding on top; five do not.
const mostFP8Terms = 4

// sumsInFP32 reports whether a parameter's gradient has too many terms for its storage:
// one for each use of the parameter, in each micro-batch.
func (b *build) sumsInFP32(param Param, storage weights.Storage) bool {
	return storage.Grad != quant.Spec{} && param.Trained && b.Graph.Nodes[param.Node].Readers*b.MicroBatches > mostFP8Terms
}

// placeSums gives each such gradient an FP32 sum, which the step's end rounds once.
func (b *build) placeSums() {
	for _, param := range b.Params {
		p := b.residents[param.Node]
		if p == nil || !b.sumsInFP32(param, p.Storage) {
			continue
		}
		sum := b.scope.Place(backend.NewTensor(quant.FP32, p.Master.Codes.Rows, p.Master.Codes.Cols), backend.ForGradients)
		b.sums[p] = sum
		b.scope.Defer(func() error {
			if p.Unrounded == sum { // closed within a step, whose sum so far is lost
				p.Unrounded, p.Poisoned = backend.Tensor{}, true
			}
			return nil
		})
	}
}

// roundSums casts each sum into its gradient as soon as it is whole, so that the
// ranks can still exchange it beside the rest of the backward pass.
func (b *build) roundSums(last *pass) {
	if len(b.sums) == 0 {
		return
	}
	lastUses, casts := last.LastUses(), map[int][]backend.Kernel{}
	for _, p := range last.Trained {
		if sum := b.sums[p]; sum.Present() {
			after := lastUses[sum.Buffer]
			casts[after] = append(casts[after], &backend.Cast{Source: backend.Read(sum), Rows: backend.Target{Packed: p.Grad}})
		}
	}
	last.Site = "the sum of the gradients"
	last.InsertAfter(casts)
}
