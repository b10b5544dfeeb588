package numeric

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/quant"
)

// rotation returns an element of diag(z) H / 4.
func rotation(i, j int) float32 {
	const signs = "+++-+------+-+--"
	if (signs[i] == '-') != (bits.OnesCount(uint(i&j))%2 == 1) {
		return -0.25
	}
	return 0.25
}

func TestHadamardMatchesItsMatrix(t *testing.T) {
	const rows, cols = 5, 37
	random := rand.New(rand.NewPCG(1, 2))
	x := make([]float32, rows*cols)
	for i := range x {
		x[i] = float32(random.IntN(2001) - 1000) // whole numbers sum exactly in any order
	}
	got, padded := Hadamard(x, rows, cols, FixedSigns)
	require.Equal(t, 48, padded)
	want := make([]float32, rows*padded)
	for at := range want {
		row, col := at/padded, at%padded
		for i := col &^ 15; i < min(col&^15+16, cols); i++ {
			want[at] += x[row*cols+i] * rotation(i%16, col%16)
		}
		want[at] = quant.BF16.Round(want[at])
	}
	assert.Equal(t, want, got)
}

func TestHadamardSaturates(t *testing.T) {
	x, want := make([]float32, 16), make([]float32, 16)
	for i := range x {
		x[i] = 4 * rotation(i, 0) * math.MaxFloat32
	}
	want[0] = quant.BF16.Max()
	got, _ := Hadamard(x, 1, 16, FixedSigns)
	assert.Equal(t, want, got)
}

func TestRandomSignsDependOnTheSeedAndThePass(t *testing.T) {
	assert.Equal(t, FixedSigns, SignsOf(quant.Spec{Hadamard: true, Seed: 3}, 5))
	var negated [HadamardRun]int
	seen := map[Signs]bool{}
	for seed := range uint64(32) {
		for draw := range uint32(32) {
			z := SignsOf(quant.Spec{Hadamard: true, RandomSigns: true, Seed: seed}, draw)
			seen[z] = true
			for i := range negated {
				negated[i] += int(z >> i & 1)
			}
		}
	}
	assert.Greater(t, len(seen), 1000)
	for _, count := range negated {
		assert.InDelta(t, 512, count, 64)
	}
}
