package simd

import (
	"sync"

	"golang.org/x/sys/cpu"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// The BF16 instructions multiply pairs of values that are neighbours along the depth, add them in FP32, and
// take subnormal numbers for zero. Both kinds here read tiles of 16 vectors of 16 pairs. In A's tiles a
// vector is one row, and in B's it is one pair from each of 16 rows.
//
// A factor is packed in blocks of TileBlock rows. A block is steps of TileBlock along the depth, and a step two tiles.
const (
	TileBlock = 32
	tileRows  = 16
	tileBytes = tileRows * TileBlock * 2
	stepBytes = 2 * tileBytes
)

// unit is what multiplies BF16.
type unit uint8

const (
	noUnit unit = iota
	dotProduct
	amx
)

// bf16Unit goes by the processor's features, never by timing. On those that have AMX, the dot product
// runs at half the rate of FP32: so if the system withholds the first, they use neither.
var bf16Unit = sync.OnceValue(func() unit {
	switch {
	case avx512 && cpu.X86.HasAMXTile && cpu.X86.HasAMXBF16:
		if permitAMX() {
			return amx
		}
	case avx512 && cpu.X86.HasAVX512BF16:
		return dotProduct
	}
	return noUnit
})

// MultipliesBF16 reports whether the functions of this file can be called.
func MultipliesBF16() bool { return bf16Unit() != noUnit }

// Factor is Rows x Depth values in BF16, or if Transposed, Depth x Rows.
type Factor struct {
	Stored
	Rows, Depth int
	Transposed  bool
}

// Part returns the rows and the depth from a place on, as far as they go, up to those sizes.
func (f Factor) Part(row, k, rows, depth int) Factor {
	f.Rows, f.Depth = min(rows, f.Rows-row), min(depth, f.Depth-k)
	if f.Transposed {
		row, k = k, row
	}
	f.Bytes = f.Bytes[row*f.Stride+2*k:]
	return f
}

// lines returns the shape in which f lies in memory.
func (f Factor) lines() (count, length int) {
	if f.Transposed {
		return f.Depth, f.Rows
	}
	return f.Rows, f.Depth
}

// Tiles is a packed factor, padded with zeros.
type Tiles struct {
	bytes []byte
	// Its blocks start pitch steps apart.
	blocks, steps, pitch int
}

func blocksOf(count int) int { return (count + TileBlock - 1) / TileBlock }

// Part returns the first rows, and some of the depth from a multiple of TileBlock on.
func (t Tiles) Part(rows, k, depth int) Tiles {
	return Tiles{t.bytes[k/TileBlock*stepBytes:], blocksOf(rows), blocksOf(depth), t.pitch}
}

// TilesSize returns the bytes that a factor takes when it is packed.
func TilesSize(rows, depth int) int {
	return 2 * backend.RoundUp(rows, TileBlock) * backend.RoundUp(depth, TileBlock)
}

// Pack writes f to the start of room, as the first factor or as the second.
func Pack(room []byte, f Factor, second bool) Tiles {
	t := Tiles{room[:TilesSize(f.Rows, f.Depth)], blocksOf(f.Rows), blocksOf(f.Depth), blocksOf(f.Depth)}
	f.first(f.lines())
	whole, across := f.Depth/TileBlock, f.Rows/tileRows
	place := func(tile, step int) *byte { return &t.bytes[(tile/2*t.steps+step)*stepBytes+tile%2*tileBytes] }
	// Each call follows the rows of memory.
	if f.Transposed {
		for step := range whole {
			for tile := range min(2, across) {
				packTiles(place(tile, step), &f.Bytes[step*TileBlock*f.Stride+2*tile*tileRows], f, second, t.steps*stepBytes, 2*TileBlock, (across-tile+1)/2)
			}
		}
	} else {
		for tile := 0; tile < across && whole > 0; tile++ {
			packTiles(place(tile, 0), &f.Bytes[tile*tileRows*f.Stride], f, second, stepBytes, 2*TileBlock, whole)
		}
	}
	for tile := range 2 * t.blocks {
		step := whole
		if tile >= across {
			step = 0
		}
		for ; step < t.steps; step++ {
			packEdge(place(tile, step), f, tile*tileRows, step*TileBlock, second)
		}
	}
	return t
}

// packEdge packs a tile that f does not fill.
func packEdge(dst *byte, f Factor, row, k int, second bool) {
	var padded [tileBytes]byte
	full := Factor{Stored{Stride: 2 * TileBlock}, tileRows, TileBlock, f.Transposed}
	if f.Transposed {
		full.Stride = 2 * tileRows
	}
	if row < f.Rows {
		part := f.Part(row, k, tileRows, TileBlock)
		count, length := part.lines()
		for i := range count {
			copy(padded[i*full.Stride:], part.row(i, length))
		}
	}
	packTiles(dst, &padded[0], full, second, 0, 0, 1)
}

func packTiles(dst, src *byte, f Factor, second bool, dstStep, srcStep, count int) {
	switch {
	case f.Transposed && second:
		pairTilesAVX512(dst, src, f.Stride, dstStep, srcStep, count)
	case f.Transposed:
		pairAndTurnTilesAVX512(dst, src, f.Stride, dstStep, srcStep, count)
	case second:
		turnTilesAVX512(dst, src, f.Stride, dstStep, srcStep, count)
	default:
		copyTilesAVX512(dst, src, f.Stride, dstStep, srcStep, count)
	}
}

// Multiply computes t bᵀ, for a t of one block, and stores it in sums or adds it to them. Those have the padding too.
// Meanwhile it has next, which may have no bytes, brought into the cache.
func (t Tiles) Multiply(sums Matrix, b Tiles, adds bool, next Factor) {
	_, _, _ = sums.Row(TileBlock-1, b.blocks*TileBlock), t.bytes[b.steps*stepBytes-1], b.bytes[((b.blocks-1)*b.pitch+b.steps)*stepBytes-1]
	ahead, end, stride := &t.bytes[0], &t.bytes[0], 0
	if next.Bytes != nil {
		count, length := next.lines()
		if stride = next.Stride; !next.Transposed {
			stride = 64
		}
		ahead, end = next.first(count, length), &next.Bytes[(count-1)*next.Stride+2*length-1]
	}
	if bf16Unit() == amx {
		amxTilesAVX512(&sums.Data[0], &t.bytes[0], &b.bytes[0], ahead, end, 4*sums.Stride, stride, (b.pitch-b.steps)*stepBytes, b.steps, b.blocks, adds)
	} else {
		dotTilesAVX512(&sums.Data[0], &t.bytes[0], &b.bytes[0], ahead, end, 4*sums.Stride, stride, (b.pitch-b.steps)*stepBytes, b.steps, b.blocks, adds)
	}
}

// Finish is Out = Alpha * sums + Bias + Beta * Addend.
type Finish struct {
	// The optional Addend has Out's format and stride, and may be Out.
	Out, Addend Stored
	Bias        []float32
	Alpha, Beta float32
}

// Run writes rows x cols results. The sums and Bias are padded to whole vectors.
func (f *Finish) Run(sums Matrix, rows, cols int) {
	done := cols &^ (Panel - 1)
	if _, _ = sums.Row(rows-1, cols), f.Bias[cols-1]; done > 0 {
		var addend *byte
		if f.Addend.Bytes != nil {
			addend = f.Addend.first(rows, cols)
		}
		if f.Out.BF16 {
			finishBF16AVX512(f.Out.first(rows, cols), addend, &sums.Data[0], &f.Bias[0], f.Out.Stride, 4*sums.Stride, rows, done, f.Alpha, f.Beta)
		} else {
			finishFP32AVX512(f.Out.first(rows, cols), addend, &sums.Data[0], &f.Bias[0], f.Out.Stride, 4*sums.Stride, rows, done, f.Alpha, f.Beta)
		}
	}
	// The last columns go through a vector of their own, so that their bits are those of any others.
	for row := 0; row < rows && done < cols; row++ {
		var edge [Panel]float32
		size, bytes := len(f.Out.row(0, 1)), backend.Bytes(edge[:])
		var addend *byte
		if f.Addend.Bytes != nil {
			addend = &bytes[0]
			copy(bytes, f.Addend.row(row, cols)[done*size:])
		}
		if own := &sums.Row(row, done+Panel)[done]; f.Out.BF16 {
			finishBF16AVX512(&bytes[0], addend, own, &f.Bias[done:][:Panel][0], 0, 0, 1, Panel, f.Alpha, f.Beta)
		} else {
			finishFP32AVX512(&bytes[0], addend, own, &f.Bias[done:][:Panel][0], 0, 0, 1, Panel, f.Alpha, f.Beta)
		}
		copy(f.Out.row(row, cols)[done*size:], bytes)
	}
}
