package quant

import (
	"errors"
	"fmt"
	"math"
)

// Spec says how a matrix is quantized. In order: the transform, the clamp on
// outliers, a scale s for each block, and code = round(x*s).
//
// FP32 and BF16 take no scale and no other option, so the zero Spec changes
// nothing.
type Spec struct {
	Format Format
	// Block is the part of the matrix that shares a scale.
	Block Block
	// Scale turns a block's largest magnitude, its amax, into its scale.
	Scale ScaleRule
	// Epsilon is the least amax that ScaleExact and ScalePowerOfTwo accept.
	Epsilon float32
	// Quantile is ScaleQuantile's share of a column that stays unclipped, in (0, 1].
	Quantile float64
	// FitScales tries eight values around each block's usual scale, and keeps the
	// one of least squared error. It needs FP4 with ScaleTwoLevel in blocks of 1x8 or 1x16.
	FitScales bool
	// History, if it has a length, delays scaling: s comes from earlier steps.
	History History
	// Outliers, if it has a quantile, clamps the extremes before scaling.
	Outliers Outliers
	// Hadamard rotates each run of 16 in a row by a fixed orthogonal matrix and
	// rounds it to BF16, which spreads outliers. Rows grow to a multiple of 16.
	Hadamard bool
	// RandomSigns draws the signs of that matrix's rows anew in each pass, so that rounding
	// errors average out over steps. All casts with one Seed draw the same signs.
	RandomSigns bool
	Rounding    Rounding
	// Seed keys the random bits of RoundStochastic and RandomSigns.
	Seed uint64
}

// Block is a block's shape. Each side is 1, 8, 16, 32, 64, 128, or 0 for the whole
// axis: the zero Block is the tensor, {1, 0} a row, and {0, 1} a column. Blocks
// at the edges may be partial.
type Block struct{ Rows, Cols int }

// Grid returns how many blocks cover a matrix along each axis.
func (b Block) Grid(rows, cols int) (down, across int) {
	count := func(size, side int) int {
		if side == 0 {
			return 1
		}
		return (size + side - 1) / side
	}
	return count(rows, b.Rows), count(cols, b.Cols)
}

// ScaleRule is a way to choose scales. Below, F is the format's largest value.
type ScaleRule uint8

const (
	// ScaleExact is F/amax, or 1 where amax is zero or infinite.
	ScaleExact ScaleRule = iota
	// ScalePowerOfTwo is ScaleExact rounded down to a power of two.
	ScalePowerOfTwo
	// ScaleMXUp stores amax/F rounded up to E8M0, so that nothing saturates.
	ScaleMXUp
	// ScaleMXDown stores 2^(floor(log2 amax) - floor(log2 F)) in E8M0.
	ScaleMXDown
	// ScaleTwoLevel is NVFP4's: E4M3 block scales under one FP32 tensor scale.
	ScaleTwoLevel
	// ScaleQuantile takes, in place of amax, the largest of the columns'
	// quantiles of |x|, and clips what lies beyond it.
	ScaleQuantile
)

// History configures delayed scaling. A cast uses the stored scale and notes
// its amax; once a step, the scale becomes F / 2^Margin / amax.
type History struct {
	// Length is how many steps' amaxes are kept, the current one included.
	Length int
	// Margin leaves that many powers of two of headroom.
	Margin int
	// MostRecent takes the last step's amax instead of the largest one kept.
	MostRecent bool
	// WarmUp scales by the current amax until Length steps have passed.
	WarmUp bool
	// FirstExponent makes the scale 2^FirstExponent until an amax is known.
	FirstExponent int
}

// Outliers configures outlier clamping and compensation. The values are clamped
// in groups: the tensor or each column where that is the Block, else each row.
type Outliers struct {
	// Quantile q, in (0.5, 1), clamps a group between its quantiles 1-q and q.
	Quantile float64
	// Compensate keeps what the clamp removed as a sparse BF16 residual.
	Compensate bool
}

// Rounding is a way to round a scaled value to its code.
type Rounding uint8

const (
	// RoundNearestEven is what the hardware's casts do.
	RoundNearestEven Rounding = iota
	// RoundNearestUp sends ties toward +Inf, as MS-AMP does. E2M1 only.
	RoundNearestUp
	// RoundStochastic picks a neighbour with a chance that makes the mean right. E2M1 only.
	RoundStochastic
)

// ScaleFormat returns the format in which block scales are stored.
func (s Spec) ScaleFormat() Format {
	switch s.Scale {
	case ScaleMXUp, ScaleMXDown:
		return E8M0
	case ScaleTwoLevel:
		return E4M3
	default:
		return FP32
	}
}

// Validate returns an error that names the first setting that cannot work.
func (s Spec) Validate() error {
	switch s.Format {
	case FP32, BF16:
		if s != (Spec{Format: s.Format}) {
			return fmt.Errorf("%v is not scaled, so it takes no other setting", s.Format)
		}
		return nil
	case E4M3, E5M2, E2M1, E1M2:
	default:
		return fmt.Errorf("cannot quantize to %v: use FP32, BF16, E4M3, E5M2, E2M1 or E1M2", s.Format)
	}
	for _, check := range []func() error{s.checkBlock, s.checkScale, s.checkHistory, s.checkOutliers, s.checkRounding} {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

func (s Spec) checkBlock() error {
	for _, side := range []int{s.Block.Rows, s.Block.Cols} {
		switch side {
		case 0, 1, 8, 16, 32, 64, 128:
		default:
			return fmt.Errorf("block side %d: use 1, 8, 16, 32, 64, 128, or 0 for the whole axis", side)
		}
	}
	if s.Block == (Block{1, 1}) {
		return errors.New("block 1x1: a scale for every value saves nothing")
	}
	return nil
}

func (s Spec) checkScale() error {
	perTensor := s.Block == Block{}
	switch {
	case s.Scale > ScaleQuantile:
		return fmt.Errorf("unknown scale rule %d", s.Scale)
	case !(s.Epsilon >= 0 && s.Epsilon <= math.MaxFloat32):
		return fmt.Errorf("amax epsilon %v must be finite and not negative", s.Epsilon)
	case s.Epsilon != 0 && s.Scale > ScalePowerOfTwo:
		return errors.New("an amax epsilon needs exact or power-of-two scales")
	case s.ScaleFormat() != FP32 && (s.Block.Rows == 0 || s.Block.Cols == 0):
		return errors.New("MX and two-level scales need blocks of a fixed size, such as 1x32")
	case s.FitScales && (s.Scale != ScaleTwoLevel || s.Block.Rows != 1 || s.Block.Cols > 16 || s.Format.Bits() != 4 || s.Rounding != RoundNearestEven):
		return errors.New("fitted scales need FP4 with two-level scales, blocks of 1x8 or 1x16, and ties to even")
	case s.Scale != ScaleQuantile && s.Quantile != 0:
		return errors.New("a scale quantile needs quantile scaling")
	case s.Scale != ScaleQuantile:
		return nil
	case !(s.Quantile > 0 && s.Quantile <= 1):
		return fmt.Errorf("scale quantile %v is outside (0, 1]", s.Quantile)
	case !perTensor || s.Hadamard || s.Outliers != Outliers{}:
		return errors.New("quantile scaling is per tensor, with no transform and no clamping")
	}
	return nil
}

func (s Spec) checkHistory() error {
	const longest, mostPowers = 1 << 16, 30
	switch h := s.History; {
	case h == History{}:
		return nil
	case h.Length < 1 || h.Length > longest:
		return fmt.Errorf("amax history length %d is outside 1 to %d", h.Length, longest)
	case h.Margin < 0 || h.Margin > mostPowers:
		return fmt.Errorf("scale margin %d is outside 0 to %d", h.Margin, mostPowers)
	case h.FirstExponent < 0 || h.FirstExponent > mostPowers:
		return fmt.Errorf("the first scale's exponent %d is outside 0 to %d", h.FirstExponent, mostPowers)
	case s.Block != Block{} || s.Scale > ScalePowerOfTwo || s.Format.Bits() != 8:
		return errors.New("delayed scaling needs FP8 with one exact or power-of-two scale for the tensor")
	}
	return nil
}

func (s Spec) checkOutliers() error {
	switch o := s.Outliers; {
	case o == Outliers{}:
		return nil
	case o.Quantile == 0:
		return errors.New("compensation without clamping: set an outlier quantile, or turn compensation off")
	case !(o.Quantile > 0.5 && o.Quantile < 1):
		return fmt.Errorf("outlier quantile %v is outside (0.5, 1)", o.Quantile)
	case s.Hadamard || s.History != History{}:
		return errors.New("outlier clamping does not combine with the Hadamard transform or delayed scaling")
	}
	return nil
}

func (s Spec) checkRounding() error {
	switch {
	case s.Rounding > RoundStochastic:
		return fmt.Errorf("unknown rounding %d", s.Rounding)
	case s.Rounding != RoundNearestEven && s.Format != E2M1:
		return fmt.Errorf("ties-up and stochastic rounding need E2M1, not %v", s.Format)
	case s.RandomSigns && !s.Hadamard:
		return errors.New("random signs need the Hadamard transform")
	}
	return nil
}
