// Package fp8 quantizes matrices to E4M3 and E5M2 on the host, in plain Go. It is the
// reference: every device gives the same codes and scales.
//
// # The idea
//
// Eight bits cannot span the magnitudes that training meets, but one tensor at one step
// spans far fewer. So its values are multiplied by a scale that lifts the largest to
// the top of the format, and the scale is kept beside the codes:
//
//	format  largest F  smallest  significant bits  usually for
//	E4M3    448        2^-9      4                 weights and activations
//	E5M2    57344      2^-16     3                 gradients, which vary more
//
// For a block of values whose largest magnitude is amax, [Quantize] computes
//
//	s    = F / amax
//	code = round(x * s)    ties to even, saturating at ±F
//	x    ≈ code * (1/s)
//
// The error is relative, at most 2^-4 in E4M3 and 2^-3 in E5M2, until a scaled value is
// subnormal; the smallest become zero. A product of two such matrices sums bare codes,
// and applies the scales afterwards.
//
// # Blocks
//
// One outlier lowers the scale of its whole block, so smaller blocks lose fewer small
// values, at the cost of more scales. A rows x cols matrix gives rows x cols codes, a
// byte each, and by its spec's quant.Block:
//
//	{}          1 scale
//	{1, 0}      rows x 1
//	{1, 128}    rows x ceil(cols/128)
//	{128, 128}  ceil(rows/128) x ceil(cols/128)
//	{1, 32}     rows x ceil(cols/32); MXFP8, if they are powers of two in E8M0
//
// A row is the axis that a product contracts, so a matrix that is also used transposed
// is cast again, unless its blocks are square or it has one scale. Scaling by a power
// of two rounds nothing, and gives up less than one bit of range.
//
// # Delayed scaling
//
// Finding amax takes a pass over x before the cast can start. A [Delayed] spares that
// pass: it casts with a scale from earlier steps, and notes amax on the way.
//
//	s = F / 2^Margin / max(the last Length steps' amaxes)
//
// A tensor that suddenly grows saturates for one step.
//
// # Sums
//
// [Add] accumulates into an FP8 tensor, as gradients need over micro-batches. It
// decodes, adds, and casts again under the scale of the new amax.
package fp8
