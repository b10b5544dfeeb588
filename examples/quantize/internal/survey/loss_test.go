package survey

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMedianAgreesWithSorting(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for count := 1; count < 200; count++ {
		// Narrow masks make ties, and values that differ in one byte only.
		mask := []uint32{0x7F7FFFFF, 0x00000003, 0x01010101}[count%3]
		magnitudes := make([]float32, count)
		for i := range magnitudes {
			magnitudes[i] = math.Float32frombits(random.Uint32() & mask)
		}
		got := median(magnitudes)
		slices.Sort(magnitudes)
		require.Equal(t, magnitudes[(count-1)/2], got)
	}
}
