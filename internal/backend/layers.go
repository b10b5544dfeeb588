package backend

// Factor is one side of a MatMul: FP32 or BF16 with an optional Scale, or codes.
type Factor struct {
	Packed
	// Transposed says that Codes holds the factor's transpose. Never for FP8 or FP4.
	Transposed bool
}

// Shape returns the factor's rows and its contracted length.
func (f Factor) Shape() (outer, inner int) {
	if f.Transposed {
		return f.Codes.Cols, f.Codes.Rows
	}
	return f.Codes.Rows, f.Codes.Cols
}

// MatMul computes Out = A Bᵀ + Bias + Addend, of any shape, and rounds once. A is M x K and
// B is N x K. Both are FP32, both BF16, or both FP8 where Info.MultipliesFP8 allows it. Or else
// A is FP32 or BF16, and B is narrower: finite codes with no residual, whose values are not rounded.
type MatMul struct {
	A, B Factor
	Out  Tensor // M x N, FP32 or BF16
	// Bias, optional, is 1 x N in Out's format.
	Bias Tensor
	// Addend, optional, has Out's shape and format, and may be Out itself.
	Addend           Tensor
	FastAccumulation bool
}

// FewRows is the most rows for which a product waits for B's memory, and not for arithmetic.
const FewRows = 16

// B's scales may multiply the sums, which its bare codes could overflow first. So a row of BF16 with a
// value above 2^HugeExponent is divided by 2^HugeShift, and its results are multiplied by that.
const (
	HugeExponent = 90
	HugeShift    = 40
)

// HasFewRows reports whether it pays to read B once, as it is stored, and decode it in registers.
func (k *MatMul) HasFewRows() bool {
	return k.Out.Rows <= FewRows && !k.A.Transposed && !k.B.Transposed && k.A.Codes.Format.Bits() > 8
}

// BatchedMatMul is Batch products of plain FP32 or BF16 factors. Each tensor is their
// matrices, one below another.
type BatchedMatMul struct {
	A, B  Factor
	Out   Tensor
	Batch int
	// Addend, optional, has Out's shape and format. With it, Out = Alpha A Bᵀ + Beta Addend.
	Addend      Tensor
	Alpha, Beta float32
}

// Coefficients returns Alpha and Beta, or 1 and 0 if there is no Addend.
func (k *BatchedMatMul) Coefficients() (alpha, beta float32) {
	if !k.Addend.Present() {
		return 1, 0
	}
	return k.Alpha, k.Beta
}

// Part returns one of the products, without its Coefficients.
func (k *BatchedMatMul) Part(i int) *MatMul {
	part := &MatMul{A: k.A, B: k.B, Out: k.Out, Addend: k.Addend}
	for _, t := range []*Tensor{&part.A.Codes, &part.B.Codes, &part.Out, &part.Addend} {
		*t = t.Slice(t.Rows/k.Batch*i, t.Rows/k.Batch)
	}
	return part
}

// NormBackward differentiates Norm. With u = DZ * Gamma,
//
//	DX = rstd * (u - mean(u) - h * mean(u*h)) + Addend
//
// without mean(u) under RMS. DGamma sums DZ*h over rows, and DBeta sums DZ.
type NormBackward struct {
	Norm          Norm     // Beta is not read
	X, DZ         Tensor   // in one format, with DX and Addend
	DX, Addend    Tensor   // both optional
	DGamma, DBeta Gradient // both optional
}

// Embed computes Out[i] = Table[IDs[i]] + Positions[i % Period].
type Embed struct {
	IDs Tensor // Int32, one for each row of Out, all in range
	// Table may be in any format, with no residual.
	Table Packed
	// Positions, optional, has Out's format, and a row for each position.
	Positions Tensor
	Period    int
	// Lengths, optional, is Int32: each Period rows are the last of a sequence of that many tokens.
	Lengths Tensor
	Out     Tensor
}

// Position returns, on the CPU, the row of Positions that a row of Out takes.
func (k *Embed) Position(row int) int {
	if !k.Lengths.Present() {
		return row % k.Period
	}
	return max(int(Elements[int32](k.Lengths)[row/k.Period])-k.Period, 0) + row%k.Period
}

// EmbedBackward differentiates Embed. Rows that no token touches get zero, or
// stay as they are under Accumulate.
type EmbedBackward struct {
	IDs, DOut          Tensor
	Period             int
	DTable, DPositions Gradient // both optional
}

// CrossEntropy computes each row's loss, logsumexp(Logits[i]) - Logits[i][Targets[i]].
type CrossEntropy struct {
	Logits  Tensor
	Targets Tensor // Int32, one for each row, all in range
	Losses  Tensor // FP32, one for each row
	// GradScale, unless zero, replaces Logits by (softmax - onehot) * GradScale.
	GradScale float32
	// Counted, optional, is FP32, one for each row. Where it is zero, so are the row's loss and
	// its gradient, whatever its logits and its target are.
	Counted Tensor
	// Factor, optional, is one FP32 value that multiplies GradScale.
	Factor Tensor
	// LogSums, optional, is FP32: each row's logsumexp, or the largest FP32 if it is not counted.
	LogSums Tensor
}

// Counts reports, on the CPU, whether a row has a loss.
func (k *CrossEntropy) Counts(row int) bool {
	return !k.Counted.Present() || Elements[float32](k.Counted)[row] != 0
}

// Scale returns, on the CPU, GradScale times Factor.
func (k *CrossEntropy) Scale() float32 {
	if !k.Factor.Present() {
		return k.GradScale
	}
	return k.GradScale * Elements[float32](k.Factor)[0]
}

// MostLargest is how many of a row's values Largest can keep.
const MostLargest = 64

// Largest lists the largest values of each row, from the largest down, and of equal ones the first
// column first. An Inf sets Control.NonFinite. So does a NaN, which leaves its row's list undefined.
type Largest struct {
	// In starts at its tensor's first column.
	In Columns
	// Out is Int32. Each row is Entries, of which there are no more than In's columns.
	Out Tensor
}

// Entry is a value of a row, and where it is.
type Entry struct {
	Column int32
	Value  float32
}
