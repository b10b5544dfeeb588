package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A move's strides are in bytes, and the sides that it vectorises are multiples of 8.
const moveSignature = "(dst, src *byte, dstStride, srcStride, rows, cols int)"

func moves() {
	copyRows("copyFP32", 4, 4, store)
	copyRows("widenBF16", 4, 2, func(dst, src value) { store(dst, loadBF16(src)) })
	copyRows("narrowBF16", 2, 4, func(dst, src value) { build.VMOVDQU(toWords(right(roundBF16(src), 16)), dst) })
	transpose("transposeFP32", 4)
	transpose("transposeBF16", 2)

	r := begin("roundBF16", "dst, x []float32")
	dst, x := r.floats("dst"), r.floats("x")
	r.each(func() { store(dst, and(roundBF16(x), bits(0xFFFF0000))) })
	r.end()
}

func loadBF16(src value) reg.VecVirtual { return left(unary(build.VPMOVZXWD, src), 16) }

// roundBF16 leaves the code in each lane's upper half.
func roundBF16(v value) reg.VecVirtual {
	x := load(v)
	rounded := addInt(addInt(x, bits(0x7FFF)), and(right(x, 16), bits(1)))
	return choose(unordered(x, x), bits(0x7FFFFFFF), rounded)
}

// toWords packs eight lanes below 65,536 into 16 bytes.
func toWords(v reg.VecVirtual) reg.Register {
	words := build.XMM()
	build.VEXTRACTI128(operand.U8(1), v, words)
	build.VPACKUSDW(words, v.AsX(), words)
	return words
}

func copyRows(name string, dstSize, srcSize uint8, move func(dst, src value)) {
	declare(name, moveSignature)
	dst, src, dstStride, srcStride := integer("dst"), integer("src"), integer("dstStride"), integer("srcStride")
	cols := integer("cols")
	count(integer("rows"), 1, func(reg.Register) {
		count(cols, lanes, func(col reg.Register) {
			move(operand.Mem{Base: dst, Index: col, Scale: dstSize}, operand.Mem{Base: src, Index: col, Scale: srcSize})
		})
		build.ADDQ(dstStride, dst)
		build.ADDQ(srcStride, src)
	})
	leave()
}

// transpose goes along the rows of src, which is rows x cols, in blocks of 8x8.
func transpose(name string, size uint8) {
	declare(name, moveSignature)
	src, dstStride, srcStride := integer("src"), integer("dstStride"), integer("srcStride")
	cols := integer("cols")
	count(integer("rows"), lanes, func(row reg.Register) {
		dst := sum(integer("dst"), row, 4)
		count(cols, lanes, func(col reg.Register) {
			at := sum(src, col, size)
			var block [lanes]reg.VecVirtual
			for i := range block {
				if size == 2 {
					block[i] = loadBF16(operand.Mem{Base: at})
				} else {
					block[i] = load(operand.Mem{Base: at})
				}
				build.ADDQ(srcStride, at)
			}
			for _, column := range transposeBlock(block) {
				store(operand.Mem{Base: dst}, column)
				build.ADDQ(dstStride, dst)
			}
		})
		build.LEAQ(operand.Mem{Base: src, Index: srcStride, Scale: lanes}, src)
	})
	leave()
}

// transposeBlock interleaves lanes, then pairs of lanes, then halves.
func transposeBlock(rows [lanes]reg.VecVirtual) (columns [lanes]reg.VecVirtual) {
	var pairs, quads [lanes]reg.VecVirtual
	for i := 0; i < lanes; i += 2 {
		pairs[i], pairs[i+1] = binary(build.VUNPCKLPS)(rows[i], rows[i+1]), binary(build.VUNPCKHPS)(rows[i], rows[i+1])
	}
	for i := 0; i < lanes; i += 2 {
		first := i/4*4 + i%4/2
		quads[i], quads[i+1] = binary(build.VUNPCKLPD)(pairs[first], pairs[first+2]), binary(build.VUNPCKHPD)(pairs[first], pairs[first+2])
	}
	for i := range lanes / 2 {
		columns[i], columns[i+4] = build.YMM(), build.YMM()
		build.VINSERTF128(operand.U8(1), quads[i+4].AsX(), quads[i], columns[i])
		build.VPERM2F128(operand.U8(0x31), quads[i+4], quads[i], columns[i+4])
	}
	return columns
}
