package simd

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// smallFactor holds small integers, whose sums are exact in any order, among NaNs that nothing may read.
func smallFactor(random *rand.Rand, rows, depth int, transposed bool) (f Factor, at func(row, k int) float32) {
	f = Factor{Rows: rows, Depth: depth, Transposed: transposed}
	count, length := f.lines()
	stride := length + 3
	codes := slices.Repeat([]uint16{0x7FFF}, count*stride)
	for i := range count * length {
		codes[i/length*stride+i%length] = toBF16(float32(random.IntN(15) - 7))
	}
	f.Stored = Stored{backend.Bytes(codes), 2 * stride, true}
	return f, func(row, k int) float32 {
		if transposed {
			row, k = k, row
		}
		return fromBF16(codes[row*stride+k])
	}
}

// A processor with AMX has the dot product too, so it tests both.
func TestTilesMultiplyExactly(t *testing.T) {
	skipWithoutAssembly(t, MultipliesBF16())
	defer func(was func() unit) { bf16Unit = was }(bf16Unit)
	for _, u := range slices.Compact([]unit{dotProduct, bf16Unit()}) {
		bf16Unit = func() unit { return u }
		random := rand.New(rand.NewPCG(1, 2))
		for i := range 64 {
			rows, cols, depth := []int{32, 1, 17}[i%3], 1+random.IntN(100), 1+random.IntN(140)
			t.Run(fmt.Sprint(Name(), " ", rows, "x", cols, "x", depth), func(t *testing.T) {
				a, left := smallFactor(random, rows, depth, i&1 != 0)
				b, right := smallFactor(random, cols, depth, i&2 != 0)
				padded := backend.RoundUp(cols, TileBlock)
				sums, bias := Matrix{slices.Repeat([]float32{inf}, TileBlock*padded), padded}, slices.Repeat([]float32{3}, padded)
				for _, adds := range []bool{false, true} {
					Pack(make([]byte, TilesSize(rows, depth)), a, false).Multiply(sums, Pack(make([]byte, TilesSize(cols, depth)), b, true), adds, a)
				}
				want, got := Matrix{make([]float32, rows*cols), cols}, Matrix{slices.Repeat([]float32{8}, rows*cols), cols}
				for j := range want.Data {
					for k := range depth {
						want.Data[j] += left(j/cols, k) * right(j%cols, k)
					}
					want.Data[j] += 3 + 16
				}
				out := Stored{make([]byte, 4*rows*cols), 4 * cols, i&4 != 0}
				Store(out, got, rows, cols)
				(&Finish{Out: out, Addend: out, Bias: bias, Alpha: 0.5, Beta: 2}).Run(sums, rows, cols)
				if Load(got, out, rows, cols); out.BF16 {
					RoundBF16(want.Data, want.Data)
				}
				require.Equal(t, want, got)
			})
		}
	}
}
