package kerneltest

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

func attentionChainCases() (cases []Case) {
	padded := causalSelf(3, 1, 192, 64)
	padded.Lengths = []int32{192, 3, 70}
	grouped := Attention{Batch: 1, Heads: 2, KVHeads: 1, Queries: 64, Keys: 100, Width: 64, Layout: Inset}
	for i, a := range []Attention{
		causalSelf(1, 1, 64, 128), causalSelf(1, 3, 320, 64), causalSelf(1, 2, 320, 128), padded,
		causalSelf(70, 4, 64, 64), causalSelf(70, 4, 64, 128), // a GPU's blocks take several items each
		// A GPU cannot make all of these in attention's passes.
		grouped, causalSelf(2, 2, 70, 64), causalSelf(1, 2, 64, 96),
	} {
		a.Format = quant.BF16
		cases = append(cases, Case{fmt.Sprintf("Chain/attention/%v", a), i < 2 || i == 5, func(s *Setup) { a.buildChained(s, Normal(1), i%2 == 1) }})
	}
	spoilt := causalSelf(1, 1, 64, 64)
	spoilt.Format, spoilt.Causal = quant.BF16, false // engines differ in whether a masked NaN spreads
	return append(cases, Case{"Chain/attention/NaN", false, func(s *Setup) { spoilt.buildChained(s, Normal(1).With(nan, 0.5), false) }})
}

// buildChained bounds both passes, and then wants of each chain exactly the bits that the engine gives one kernel at a time.
func (a Attention) buildChained(s *Setup, data Data, accumulate bool) {
	k, unit := a.Backward(s, a.Forward(s, data), Normal(1)), attentionUnit(a.Format, 1)
	runForward(s, &k.Forward, unit)
	runBackward(s, k, unit)
	for _, c := range []struct {
		first   backend.Kernel
		result  backend.Tensor
		outputs outputs
		discard bool
	}{
		{&k.Forward, k.Forward.Out, outputs{"delayed", "delayed"}, false},
		{&k.Forward, k.Forward.Out, outputs{rows: "delayed"}, true},
		{k, k.DQ.Tensor, outputs{"delayed-margin", "delayed-margin"}, true},
		{k, k.DQ.Tensor, outputs{cols: "delayed-margin"}, false},
	} {
		// A result that is kept goes to a new place. One that is discarded holds the same, whether or not it is written.
		result := s.Output("Chained", quant.BF16, c.result.Rows, c.result.Cols)
		copied := &backend.Cast{Source: backend.Read(c.result), Dense: result}
		if c.discard || a.Layout != Packed {
			s.Given(copied)
		}
		first := replaced(c.first, c.result, result)
		cast := &backend.Cast{Source: backend.Read(result)}
		cast.Rows, cast.Cols = c.outputs.targets(s, "", shape{result.Rows, result.Cols})
		scaleOddly(s, cast.Rows)
		if c.first == k {
			cast.ColumnSums = s.Gradient("ColumnSums", 1, result.Cols, accumulate)
		}
		s.Run(&backend.Chain{First: first, Then: []backend.Follower{{Kernel: cast, Discard: c.discard}}}).
			Like(copied, cast).Within(cast.ColumnSums.Tensor, columnSumBound(cast.ColumnSums, c.result))
	}
}
