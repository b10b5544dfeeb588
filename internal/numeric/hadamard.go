package numeric

// HadamardRun is how many neighbours the transform mixes.
const HadamardRun = 16

// hadamardFlips has bit i set where NVFP4's fixed sign vector negates element i.
const hadamardFlips = 0b1101_0111_1110_1000

// Hadamard returns x with its rows padded by zeros to a multiple of 16 and each
// run v of 16 replaced by BF16(v diag(z) H / 4), and the new row length. A
// result beyond BF16's range saturates.
func Hadamard(x []float32, rows, cols int) (out []float32, padded int) {
	padded = (cols + HadamardRun - 1) / HadamardRun * HadamardRun
	out = make([]float32, rows*padded)
	for row := range rows {
		copy(out[row*padded:], x[row*cols:][:cols])
	}
	HadamardInPlace(out)
	return out, padded
}

// HadamardInPlace is Hadamard on whole runs.
func HadamardInPlace(x []float32) {
	for start := 0; start < len(x); start += HadamardRun {
		run := (*[HadamardRun]float32)(x[start:])
		// Dividing by 16 first, and multiplying by 4 last, keeps every sum finite.
		for i := range run {
			run[i] = float32(run[i] * (0.0625 - 0.125*float32(uint16(hadamardFlips)>>i&1)))
		}
		// The order of these sums is part of the definition: the GPU follows it.
		for stride := 1; stride < HadamardRun; stride *= 2 {
			for i := range run {
				if i&stride == 0 {
					run[i], run[i+stride] = run[i]+run[i+stride], run[i]-run[i+stride]
				}
			}
		}
		for i, value := range run {
			run[i] = SaturateBF16(4 * value)
		}
	}
}
