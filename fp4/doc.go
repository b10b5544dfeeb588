// Package fp4 quantizes matrices to E2M1 and E1M2 on the host, in plain Go, and holds
// the differentiable gradient estimator. It is the reference: every device gives the
// same codes, scales and residual.
//
// # The idea
//
// Four bits hold a sign and one of eight magnitudes:
//
//	E2M1  0  0.5  1  1.5  2  3    4  6
//	E1M2  0  0.5  1  1.5  2  2.5  3  3.5
//
// As in package fp8, a block whose largest magnitude is amax is scaled to the format's
// largest value F, and rounded:
//
//	s    = F / amax
//	code = round(x * s)
//	x    ≈ code * (1/s)
//
// In E2M1, whatever is below amax/24 becomes zero, so one outlier can erase its block.
// Each method below is a setting of the quant.Spec that [Quantize] takes. A rows x cols
// matrix gives rows x ceil(cols/2) bytes, with the even column in the low four bits,
// and one scale for each block.
//
// # Keeping outliers from the scale
//
// Small blocks confine the damage, but their scales must be small too. MXFP4 has a
// power of two, in E8M0, for each 32 values of a row. NVFP4 has an E4M3 for each 16,
// under one FP32 scale g that brings the largest of them to 448:
//
//	g = 6 * 448 / the tensor's amax
//	d = E4M3(g * the block's amax / 6)
//	x ≈ round(x * g/d) * d/g
//
// FitScales tries the neighbours of d, and keeps the one of least squared error.
//
// Outlier clamping and compensation (arXiv 2501.17116) clamps each row between its
// quantiles 1-q and q before scaling. What that removes is sparse, and is kept in BF16:
//
//	x ≈ code * (1/s) + BF16(x - clamp(x))
//
// Hadamard spreads an outlier over its run of 16, by an orthogonal matrix H. Both
// factors of a product take it, so it cancels: (A H)(B H)ᵀ = A Bᵀ.
//
// # Gradients
//
// Rounding to nearest loses every small gradient, and always in the same direction.
// Stochastic rounding picks a neighbour with the chance that makes the mean right.
// RandomSigns rounds to the nearest, which errs less, but negates other rows of H in each
// pass, so that the errors of many steps mostly cancel.
//
// Rounding a weight is a staircase, whose slope is zero almost everywhere. The
// straight-through estimator takes it to be 1. The differentiable estimator uses the
// slope of a smooth staircase, which for a scaled weight that lies a share t of the way
// between two values is
//
//	min(|2t - 1|^(1/K - 1) / K, Cap)
//
// So the gradient counts most for weights whose code is about to change. [Slope] is
// that factor, which multiplies dW element by element.
package fp4
