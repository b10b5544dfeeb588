package quant

import (
	"errors"
	"fmt"
	"math"
)

// Recipe gives a linear layer its precision. With input X (M x K), weight W
// (N x K) and output gradient G (M x N), the layer makes three products, each
// of the form A Bᵀ. The zero Recipe computes them all in FP32.
type Recipe struct {
	Forward    GEMM // Y = X Wᵀ: A is X and B is W
	InputGrad  GEMM // dX = G W: A is G and B is Wᵀ
	WeightGrad GEMM // dW = Gᵀ X: A is Gᵀ and B is Xᵀ
	// Estimator, if set, corrects dW for the rounding of FP4 weights.
	Estimator Estimator
	// Pull draws FP4 weights toward the values that they round to, which is for the end of a run. It adds
	// Pull * |dW| * d to dW, where d, from -1 to 1, is a weight's rounding error in half steps of the grid.
	Pull float32
	// ReduceAmax has ranks that train together scale X and G by the largest of their
	// amaxes, wherever a whole tensor shares one exact or power-of-two scale. That
	// takes an exchange for each cast, or one a step under delayed scaling.
	ReduceAmax bool
}

// GEMM is one product A Bᵀ. The rows of both operands run along the contracted
// axis, so a block of {1, 128} always means 128 terms of one sum.
type GEMM struct {
	A, B Operand
	// FastAccumulation lets FP8 tensor cores keep partial sums in their own
	// narrower accumulators, instead of moving them to FP32 at intervals.
	FastAccumulation bool
}

// Operand says where one side of a product comes from.
type Operand struct {
	// Spec quantizes the layer's unquantized tensor.
	Spec Spec
	// Reuse takes, in place of a new cast, the transpose of the values that the
	// earlier product used: Forward's W or X, or InputGrad's G.
	Reuse bool
	// Requantize has Spec quantize those values, rounded to BF16, in place of the unquantized
	// tensor. A gradient then belongs to the forward pass that was really made.
	Requantize bool
	// Simulate, if set, first rounds the tensor to BF16, quantizes it by this
	// spec and dequantizes it to BF16. Forward operands only.
	Simulate Spec
}

// Estimator is the differentiable gradient estimator. It multiplies dW by the
// slope of a smooth stand-in for rounding: at a scaled weight that lies a share
// t of the way between two FP4 values, min(|2t-1|^(1/K-1) / K, Cap).
type Estimator struct {
	K   float32 // at least 1; 1 is the straight-through estimator
	Cap float32
}

// Validate returns an error that names the first combination that cannot work.
func (r Recipe) Validate() error {
	products := []struct {
		name, a, b string
		GEMM
		earlierA, earlierB *Operand
	}{
		{"forward", "input", "weight", r.Forward, nil, nil},
		{"input gradient", "gradient", "weight", r.InputGrad, nil, &r.Forward.B},
		{"weight gradient", "gradient", "input", r.WeightGrad, &r.InputGrad.A, &r.Forward.A},
	}
	for i, p := range products {
		a, err := p.A.resolve(p.earlierA, i == 0)
		if err != nil {
			return fmt.Errorf("%s product, %s: %w", p.name, p.a, err)
		}
		b, err := p.B.resolve(p.earlierB, i == 0)
		if err != nil {
			return fmt.Errorf("%s product, %s: %w", p.name, p.b, err)
		}
		if err := checkPair(a, b, p.FastAccumulation); err != nil {
			return fmt.Errorf("%s product: %w", p.name, err)
		}
	}
	return r.checkCorrections()
}

// resolve checks the operand and returns the spec that its values follow.
func (o Operand) resolve(earlier *Operand, forward bool) (Spec, error) {
	switch {
	case (o.Reuse || o.Requantize) && earlier == nil:
		return Spec{}, errors.New("there is no earlier cast to reuse")
	case o.Reuse && o != Operand{Reuse: true}:
		return Spec{}, errors.New("an operand that is reused takes no spec of its own")
	case (o.Reuse || o.Requantize) && earlier.Spec.Hadamard:
		return Spec{}, errors.New("a Hadamard-transformed operand cannot be reused along its other axis, nor requantized")
	case o.Requantize && o.Spec.Format.known() && o.Spec.Format.Bits() > 8:
		return Spec{}, fmt.Errorf("requantizing needs FP8 or FP4, not %v: reuse the values instead", o.Spec.Format)
	case forward && o.Spec.RandomSigns:
		return Spec{}, errors.New("only backward operands can have random signs")
	case o.Reuse:
		spec := earlier.Spec
		spec.Block = Block{spec.Block.Cols, spec.Block.Rows}
		return spec, nil
	case o.Simulate == Spec{}:
	case !forward:
		return Spec{}, errors.New("only forward operands can be simulated")
	case o.Simulate.Format.known() && o.Simulate.Format.Bits() != 4, o.Simulate.Hadamard:
		return Spec{}, errors.New("the simulated format must be FP4, with no transform")
	}
	return o.Spec, errors.Join(o.Simulate.Validate(), o.Spec.Validate())
}

func checkPair(a, b Spec, fast bool) error {
	blocked := func(s Spec) bool { return s.Format.Bits() == 8 && s.Block.Cols == 128 }
	switch {
	case a.Format == E5M2 && b.Format == E5M2:
		return errors.New("E5M2 by E5M2 is not supported by FP8 tensor cores: make one operand E4M3")
	case (a.Format == FP32) != (b.Format == FP32):
		return fmt.Errorf("%v by %v: FP32 pairs only with FP32", a.Format, b.Format)
	case a.Hadamard != b.Hadamard:
		return errors.New("the Hadamard transform cancels only when both operands have it")
	case a.RandomSigns != b.RandomSigns, a.RandomSigns && a.Seed != b.Seed:
		return errors.New("random signs cancel only when both operands have them, with one seed")
	case fast && blocked(a) && blocked(b):
		return errors.New("fast accumulation is not available with blockwise scales")
	}
	return nil
}

// checkCorrections checks the two settings that change dW by where a weight lies on its grid.
func (r Recipe) checkCorrections() error {
	weight := r.Forward.B.Spec
	if r.Forward.B.Simulate != (Spec{}) {
		weight = r.Forward.B.Simulate
	}
	name := "the gradient estimator (DGE)"
	if r.Estimator == (Estimator{}) {
		name = "the pull"
	}
	switch e := r.Estimator; {
	case e == Estimator{} && r.Pull == 0:
		return nil
	case weight.Format.Bits() != 4:
		return fmt.Errorf("%s needs FP4 weights, not %v", name, weight.Format)
	case weight.Hadamard:
		return fmt.Errorf("%s needs weights with no Hadamard transform", name)
	case !(r.Pull >= 0 && r.Pull <= 1):
		return fmt.Errorf("the pull is %v, but must be from 0 to 1", r.Pull)
	case e == Estimator{}:
	case !(e.K >= 1 && e.K <= math.MaxFloat32):
		return fmt.Errorf("the gradient estimator's k is %v, but must be finite and at least 1", e.K)
	case !(e.Cap > 0 && e.Cap <= math.MaxFloat32):
		return fmt.Errorf("the gradient estimator's cap is %v, but must be finite and positive", e.Cap)
	}
	return nil
}
