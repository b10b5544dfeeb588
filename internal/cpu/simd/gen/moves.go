package main

import (
	"slices"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A move's strides are in bytes, and the sides that it vectorises are multiples of 8.
const moveSignature = "(dst, src *byte, dstStride, srcStride, rows, cols int)"

func transposes() {
	transpose("transposeFP32", 4)
	transpose("transposeBF16", 2)
}

func copies() {
	copyRows("copyFP32", 4, 4, func(dst, src operand.Mem) { store(dst, src) }, nil)
	copyRows("widenBF16", 4, 2, func(dst, src operand.Mem) { store(dst, loadBF16(src)) }, nil)
	copyRows("narrowBF16", 2, 4, func(dst, src operand.Mem) { storeBF16(dst, src) }, narrowTwo)

	r := begin("roundBF16", "dst, x []float32")
	dst, x := r.floats("dst"), r.floats("x")
	r.each(func() { store(dst, and(roundBF16(x), bits(0xFFFF0000))) })
	r.end()
}

func loadBF16(src value) reg.VecVirtual { return left(unary(build.VPMOVZXWD, src), 16) }

func storeBF16(dst operand.Mem, v value) {
	if codes := right(roundBF16(v), 16); wide {
		build.VPMOVDW(codes, dst)
	} else {
		build.VMOVDQU(toWords(codes), dst)
	}
}

// roundBF16 leaves the code in each lane's upper half.
func roundBF16(v value) reg.VecVirtual {
	x := load(v)
	rounded := addInt(addInt(x, bits(0x7FFF)), and(right(x, 16), bits(1)))
	return choose(unordered(x, x), bits(0x7FFFFFFF), rounded)
}

// toWords packs eight lanes below 65,536 into 16 bytes.
func toWords(v reg.VecVirtual) reg.Register {
	packed := build.XMM()
	build.VEXTRACTI128(operand.U8(1), v, packed)
	build.VPACKUSDW(packed, v.AsX(), packed)
	return packed
}

// narrowTwo is roundBF16 on two vectors, whose halves it first sorts into 16-bit lanes.
func narrowTwo(dst, src operand.Mem) {
	a, b := load(src), load(src.Offset(32))
	halves := table(func(i int) uint32 { return []uint32{0x05040100, 0x0D0C0908, 0x07060302, 0x0F0E0B0A}[i%4] })
	sortedA, sortedB := binary(build.VPSHUFB)(a, halves), binary(build.VPSHUFB)(b, halves)
	low, high := binary(build.VPUNPCKLQDQ)(sortedA, sortedB), binary(build.VPUNPCKHQDQ)(sortedA, sortedB)
	// The average of low + odd and 0x7FFE, rounded up, has the carry as its top bit.
	lifted := binary(build.VPADDUSW)(low, and(high, words(1)))
	carry := unary(build.VPSRLW, operand.U8(15), binary(build.VPAVGW)(lifted, words(0x7FFE)))
	codes, nans, clean := binary(build.VPADDW)(high, carry), unordered(a, b), newLabel("clean")
	build.VTESTPS(nans, nans)
	build.JEQ(clean)
	build.VPBLENDVB(binary(build.VPACKSSDW)(unordered(a, a), unordered(b, b)), words(0x7FFF), codes, codes)
	build.Label(string(clean))
	store(dst, unary(build.VPERMQ, operand.U8(0xD8), codes))
}

// copyRows moves 16 elements at a time: with one wide vector, with two, or else with one twice.
func copyRows(name string, dstSize, srcSize uint8, one, two func(dst, src operand.Mem)) {
	if wide {
		two = one
	} else if two == nil {
		two = func(dst, src operand.Mem) {
			one(dst, src)
			one(dst.Offset(lanes*int(dstSize)), src.Offset(lanes*int(srcSize)))
		}
	}
	declare(name, moveSignature)
	dst, src, dstStride, srcStride := integer("dst"), integer("src"), integer("dstStride"), integer("srcStride")
	cols, pairs := integer("cols"), integer("cols")
	build.ANDQ(operand.I8(-2*lanes), pairs)
	count(integer("rows"), 1, func(reg.Register) {
		col := build.GP64()
		build.XORQ(col, col)
		to, from := operand.Mem{Base: dst, Index: col, Scale: dstSize}, operand.Mem{Base: src, Index: col, Scale: srcSize}
		repeat(col, pairs, 2*lanes, func() { two(to, from) })
		defer func(was bool) { wide = was }(wide)
		wide = false
		repeat(col, cols, lanes, func() { one(to, from) })
		build.ADDQ(dstStride, dst)
		build.ADDQ(srcStride, src)
	})
	leave()
}

// transpose goes along the rows of src, which is rows x cols, in blocks of 8x8.
func transpose(name string, size uint8) {
	declare(name, moveSignature)
	src, dstStride, srcStride := integer("src"), integer("dstStride"), integer("srcStride")
	cols, pairs := integer("cols"), integer("cols")
	build.ANDQ(operand.I8(-2*lanes), pairs)
	count(integer("rows"), lanes, func(row reg.Register) {
		dst := sum(integer("dst"), row, 4)
		col := build.GP64()
		build.XORQ(col, col)
		// A block is of the lanes that read gives. Each row of its transpose is stored once for each of writes.
		block := func(read func(value) reg.VecVirtual, writes ...func(reg.VecVirtual) reg.VecVirtual) {
			at := sum(src, col, size)
			var rows [lanes]reg.VecVirtual
			for i := range rows {
				rows[i] = read(operand.Mem{Base: at})
				build.ADDQ(srcStride, at)
			}
			for _, column := range transposeBlock(rows) {
				for _, write := range writes {
					store(operand.Mem{Base: dst}, write(column))
					build.ADDQ(dstStride, dst)
				}
			}
		}
		same := func(v reg.VecVirtual) reg.VecVirtual { return v }
		if size == 4 {
			repeat(col, cols, lanes, func() { block(load, same) })
		} else {
			// Moving BF16 in pairs, and widening it afterwards, takes half the shuffles.
			first := func(v reg.VecVirtual) reg.VecVirtual { return left(v, 16) }
			second := func(v reg.VecVirtual) reg.VecVirtual { return and(v, bits(0xFFFF0000)) }
			repeat(col, pairs, 2*lanes, func() { block(load, first, second) })
			repeat(col, cols, lanes, func() { block(loadBF16, same) })
		}
		build.LEAQ(operand.Mem{Base: src, Index: srcStride, Scale: lanes}, src)
	})
	leave()
}

// transposeQuads transposes each 4 x 4 of lanes: it interleaves lanes, and then pairs of them.
func transposeQuads(rows []reg.VecVirtual) (quads []reg.VecVirtual) {
	for four := range slices.Chunk(rows, 4) {
		for _, unpack := range []func(...operand.Op){build.VUNPCKLPS, build.VUNPCKHPS} {
			upper, lower := binary(unpack)(four[0], four[1]), binary(unpack)(four[2], four[3])
			quads = append(quads, binary(build.VUNPCKLPD)(upper, lower), binary(build.VUNPCKHPD)(upper, lower))
		}
	}
	return quads
}

func transposeBlock(rows [lanes]reg.VecVirtual) (columns [lanes]reg.VecVirtual) {
	quads := transposeQuads(rows[:])
	for i := range lanes / 2 {
		columns[i], columns[i+4] = build.YMM(), build.YMM()
		build.VINSERTF128(operand.U8(1), quads[i+4].AsX(), quads[i], columns[i])
		build.VPERM2F128(operand.U8(0x31), quads[i+4], quads[i], columns[i+4])
	}
	return columns
}
