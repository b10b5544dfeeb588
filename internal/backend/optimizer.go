package backend

import "github.com/octocoral-ml/octocoral/quant"

// Estimate multiplies a weight gradient by fp4.Slope of each scaled weight,
// which is the weight divided by the product of its two scales in Quantized.
type Estimate struct {
	Grad Tensor // FP32
	// Weight is plain. Rounded to Format, FP32 or BF16, it is what Quantized was cast from.
	Weight    Packed
	Format    quant.Format
	Quantized Packed
	Estimator quant.Estimator
	// Pull, unless it is zero, makes the result numeric.Pulled.
	Pull float32
	Out  Gradient
}

// Source returns the values that Quantized was cast from.
func (k *Estimate) Source() Source {
	s := ReadScaled(k.Weight)
	s.Format = k.Format
	return s
}

// GradNorm measures the global norm of Scale times the gradients. It sets
// Control.GradNorm; Control.GradFactor, which is Scale * min(1, Clip/(norm + 1e-6)),
// or Scale if Clip is zero; and Control.NonFinite if the norm is not finite.
type GradNorm struct {
	Grads       []Packed // FP32, or E4M3 with one scale
	Scale, Clip float32
}

// WeightUpdate is what every optimizer's kernel needs to step one weight. A weight or a
// moment is FP32, or else has one power-of-two scale, chosen anew from each step's amax.
type WeightUpdate struct {
	// Weight is FP32, or FP16 by way of numeric.RoundToFP16Precision.
	Weight Packed
	// RateScale multiplies Control.Rate.
	RateScale, Decay float32
	// Stream picks the weight's random bits, with the kernel's Seed and Control.Draw.
	Stream uint32
	// The optional copies are those of a Cast of the new weight as it is stored.
	// Their specs need no selection: no quantile scale and no clamping.
	Dense      Tensor
	Rows, Cols Target
}

// Copies returns the Cast that writes the copies.
func (u WeightUpdate) Copies() *Cast {
	return &Cast{Source: ReadScaled(u.Weight), Dense: u.Dense, Rows: u.Rows, Cols: u.Cols}
}

// AdamTensor is one parameter of an AdamW step.
type AdamTensor struct {
	WeightUpdate
	Grad Packed // FP32 or E4M3; only read
	M    Packed // FP32 or E4M3
	V    Packed // FP32 or FP16
}

// AdamW updates every tensor and writes its copies, unless Control.NonFinite is
// set: then it changes nothing. With each operation rounded by itself,
//
//	g = Grad * GradFactor
//	m = Beta1*m + (1-Beta1)*g
//	v = Beta2*v + (1-Beta2)*(g*g)
//	w = w*(1 - rate*Decay) - (rate*Correct1) * (m / (sqrt(v)*Correct2 + Epsilon))
type AdamW struct {
	Tensors               []AdamTensor
	Beta1, Beta2, Epsilon float32
	Seed                  uint64
}

// MuonPart is consecutive rows of a weight, which Muon takes as a matrix of their own. A
// weight's parts are in order, and cover it.
//
// A step of Muon is a Momentum, then products that orthogonalize each X, and then a Muon.
type MuonPart struct {
	First, Rows int
	// X is BF16. It has the part's shape with each side rounded up by MuonSide, and zeros
	// in that margin, which change no product and spare a GPU from padding each one.
	X Tensor
	// Gain is only Muon's.
	Gain float32
}

// MuonSide returns the side of an X, given its part's.
func MuonSide(side int) int { return RoundUp(side, 8) }

// LeastMuonNorm keeps a zero gradient from being divided by zero.
const LeastMuonNorm = 1e-7

// MomentumTensor is one matrix of a Momentum.
type MomentumTensor struct {
	Grad  Packed // FP32 or E4M3; only read
	M     Packed // FP32 or FP16, stored as WeightUpdate says
	Parts []MuonPart
}

// Momentum updates each M, and writes each part's Nesterov direction at unit Frobenius norm, unless
// Control.NonFinite is set: then it changes nothing. With each operation rounded by itself,
//
//	g = Grad * GradFactor
//	m = Beta*m + (1-Beta)*g
//	u = BF16(Beta*m + (1-Beta)*g)
//	X = u / BF16(max(|u|, LeastMuonNorm))
type Momentum struct {
	Tensors []MomentumTensor
	Beta    float32
}

// MuonTensor is one matrix of a Muon step.
type MuonTensor struct {
	WeightUpdate
	Parts []MuonPart
}

// Muon is AdamW's counterpart for a direction that is given:
//
//	w = w*(1 - rate*Decay) - (rate*Gain) * X
type Muon struct {
	Tensors []MuonTensor
	Seed    uint64
}
