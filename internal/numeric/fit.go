package numeric

import (
	"math"

	"github.com/octocoral-ml/octocoral/quant"
)

// A fitted scale is the best of the E4M3 codes from FitBelow under the usual one to
// FitAbove over it. Those carry a block's amax to between about 6.5 and 3.5 in E2M1.
const (
	FitBelow = 1
	FitAbove = 6
)

// FitRun is how many of a block's errors are summed in a row: what a GPU thread holds.
const FitRun = 8

// FitCandidate returns the code that lies some places above the usual one.
func FitCandidate(usual uint32, places int) uint32 {
	const largestE4M3 = 0x7E
	return uint32(min(max(int(usual)+places, 1), largestE4M3))
}

// TwoLevelFactor returns what a block's values are multiplied by, given its stored scale.
func TwoLevelFactor(decode, global float32) float32 {
	return min(1/(decode*(1/global)), math.MaxFloat32)
}

// FitScale returns the candidate under which a block of up to 16 values has the
// least squared error, or the lowest such. A NaN or an Inf keeps the usual scale.
func FitScale(format quant.Format, block []float32, usual, global float32) float32 {
	best, least := usual, float32(math.Inf(1))
	for places := -FitBelow; places <= FitAbove; places++ {
		decode := quant.E4M3.Decode(FitCandidate(quant.E4M3.Encode(usual), places))
		encode := TwoLevelFactor(decode, global)
		var halves [2]float32
		for i, x := range block {
			difference := float32(format.Round(x*encode)*decode) - float32(x*global)
			halves[i/FitRun] += float32(difference * difference)
		}
		if total := halves[0] + halves[1]; total < least {
			best, least = decode, total
		}
	}
	return best
}
