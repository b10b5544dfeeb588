package backend

import "github.com/octocoral-ml/octocoral/quant"

// Gradient is an FP32 output that may be added to, instead of overwritten.
type Gradient struct {
	Tensor
	Accumulate bool
}

// Target is one quantized output of a cast.
type Target struct {
	Packed
	// History is a numeric.History, under delayed scaling.
	History Tensor
	// Observe folds this cast's amax into History.
	Observe bool
	// Stream picks the random bits, with Spec.Seed and Control.Draw.
	Stream uint32
	// Ranks, if set, makes the amax of a tensor that is one block, with no history,
	// the largest of all ranks'.
	Ranks *Link
}

// Cast computes Source and writes whichever of its outputs are present. With a
// Target, a non-finite value in Source sets Control.NonFinite.
type Cast struct {
	Source Source
	// Dense is Source in FP32 or BF16. It may be one of its Whole inputs when it is the
	// only output.
	Dense Tensor
	// Rows is Source quantized to FP8 or FP4, and Cols is its transpose quantized.
	Rows, Cols Target
	// ColumnSums is 1 x cols: the gradient of a bias.
	ColumnSums Gradient
}

// Widen decodes FP8 or FP4 into Out, FP32 or BF16, saturating at its range.
type Widen struct {
	In  Packed
	Out Tensor
	// Unscaled leaves In.Scale out, for the product to apply: that keeps FP8 and
	// two-level codes exact in BF16. In then has no residual.
	Unscaled bool
}

// AddFP8 is fp8.Add. Sum.Codes and Addend may have any alignment that their
// elements allow. A non-finite total sets Control.NonFinite.
type AddFP8 struct {
	Sum    Packed
	Addend Tensor // FP32, FP16 or BF16
}

// HistoryState is one tensor's delayed scaling.
type HistoryState struct {
	Spec    quant.Spec
	History Tensor
	// KeepPending keeps the pending amax through a skipped step, as a weight's must:
	// the weight is not cast again.
	KeepPending bool
}

// UpdateHistories ends a step of delayed scaling. If Control.NonFinite is set,
// it discards the step's amaxes instead.
type UpdateHistories struct{ States []HistoryState }
