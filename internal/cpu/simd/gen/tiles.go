package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A tile is 16 vectors. Package simd's tiles.go describes them.
const tileBytes = 16 * 64

func tiles() {
	packTiles("copyTiles", false, false)
	packTiles("turnTiles", false, true)
	packTiles("pairTiles", true, false)
	packTiles("pairAndTurnTiles", true, true)
	tileProduct("amxTiles", byAMX)
	tileProduct("dotTiles", byDotProducts)
	finishRows("finishFP32", 4)
	finishRows("finishBF16", 2)
}

// packTiles writes count tiles, dstStep bytes apart, from places srcStep apart. A vector is 32
// values of a row of src or, if it pairs, 16 values each of two rows. turns transposes the pairs.
func packTiles(name string, pairs, turns bool) {
	declare(name, "(dst, src *byte, srcStride, dstStep, srcStep, count int)")
	dst, src, stride := integer("dst"), integer("src"), integer("srcStride")
	count(integer("count"), 1, func(reg.Register) {
		at := build.GP64()
		build.MOVQ(src, at)
		var tile [wideLanes]reg.VecVirtual
		for i := range tile {
			if pairs {
				tile[i] = or(unary(build.VPMOVZXWD, operand.Mem{Base: at}), loadBF16(operand.Mem{Base: at, Index: stride, Scale: 1}))
				build.ADDQ(stride, at)
			} else {
				tile[i] = load(operand.Mem{Base: at})
			}
			build.ADDQ(stride, at)
		}
		if turns {
			tile = transposeTile(tile)
		}
		for i, v := range tile {
			store(operand.Mem{Base: dst, Disp: 64 * i}, v)
		}
		build.ADDQ(parameterAddress("dstStep"), dst)
		build.ADDQ(parameterAddress("srcStep"), src)
	})
	leave()
}

// transposeTile transposes each 4 x 4 of lanes, and then the 4 x 4 of those.
func transposeTile(rows [wideLanes]reg.VecVirtual) (columns [wideLanes]reg.VecVirtual) {
	quads := transposeQuads(rows[:])
	quarters := func(order uint8, a, b reg.VecVirtual) reg.VecVirtual {
		return unary(build.VSHUFF32X4, operand.U8(order), b, a)
	}
	const even, odd = 0x88, 0xDD
	for i := range 4 {
		for half, order := range []uint8{even, odd} {
			upper, lower := quarters(order, quads[i], quads[i+4]), quarters(order, quads[i+8], quads[i+12])
			columns[i+4*half], columns[i+4*half+8] = quarters(even, upper, lower), quarters(odd, upper, lower)
		}
	}
	return columns
}

// tileLoop has the registers of a tileProduct. Those of a block's rows are physical, for AMX's sake.
type tileLoop struct {
	c, cStride, a, b reg.GPPhysical
	ahead            reg.Register
}

// tileProduct generates simd.Tiles.Multiply. block does 32 x 32 sums, and leaves b after its tiles.
func tileProduct(name string, start func() (block func(tileLoop), end func())) {
	declare(name, "(c *float32, a, b, ahead, aheadEnd *byte, cStride, aheadStride, gap, steps, blocks int, adds bool)")
	block, end := start()
	l := tileLoop{c: reg.RDI, cStride: reg.RCX, a: reg.RSI, b: reg.RBX, ahead: reg.R8}
	build.Load(build.Param("c"), l.c)
	build.Load(build.Param("cStride"), l.cStride)
	build.Load(build.Param("b"), l.b)
	build.Load(build.Param("ahead"), l.ahead)
	build.Load(build.Param("blocks"), reg.R9)
	countDown(reg.R9, func() {
		block(l)
		build.ADDQ(operand.U32(128), l.c)
		build.ADDQ(parameterAddress("gap"), l.b)
	})
	end()
	leave()
}

func countDown(left reg.Register, body func()) {
	top := newLabel("loop")
	build.Label(string(top))
	body()
	build.DECQ(left)
	build.JNE(top)
}

// eachStep runs body on each two tiles of a and two of b. It asks for that many lines of what comes next each time.
func (l tileLoop) eachStep(lines int, body func()) {
	build.Load(build.Param("steps"), reg.R10)
	countDown(reg.R10, func() {
		body()
		for range lines {
			build.PREFETCHT1(operand.Mem{Base: l.ahead})
			build.ADDQ(parameterAddress("aheadStride"), l.ahead)
		}
		build.CMPQ(l.ahead, parameterAddress("aheadEnd"))
		build.CMOVQHI(parameterAddress("aheadEnd"), l.ahead)
		build.ADDQ(operand.U32(2*tileBytes), l.a)
		build.ADDQ(operand.U32(2*tileBytes), l.b)
	})
}

// ifAdds runs one body or the other, by the parameter.
func ifAdds(yes, no func()) {
	other, done := newLabel("otherwise"), newLabel("done")
	build.CMPB(parameterAddress("adds"), operand.U8(0))
	build.JEQ(other)
	yes()
	build.JMP(done)
	build.Label(string(other))
	no()
	build.Label(string(done))
}

// byAMX keeps the sums in tiles 0 to 3, A in 4 and 5, and B in 6 and 7.
func byAMX() (block func(tileLoop), end func()) {
	lower, rowBytes := reg.RDX, reg.RAX
	// Palette 1, with eight tiles of 16 rows of 64 bytes.
	build.LEAQ(table(func(i int) uint32 {
		return []uint32{0: 1, 4: 0x400040, 0x400040, 0x400040, 0x400040, 12: 0x10101010, 0x10101010, 15: 0}[i]
	}), rowBytes)
	configureTiles(rowBytes)
	build.MOVQ(operand.U32(64), rowBytes)
	return func(l tileLoop) {
		eachSum := func(move tileMove) {
			for tile := range 4 {
				move.at(tile, []reg.GPPhysical{l.c, lower}[tile/2], l.cStride, tile%2*64)
			}
		}
		build.LEAQ(operand.Mem{Base: l.c, Index: l.cStride, Scale: 8}, lower)
		build.LEAQ(operand.Mem{Base: lower, Index: l.cStride, Scale: 8}, lower)
		ifAdds(func() { eachSum(loadTile) }, func() {
			for tile := range 4 {
				zeroTile(tile)
			}
		})
		build.Load(build.Param("a"), l.a)
		l.eachStep(4, func() {
			loadTile.at(4, l.a, rowBytes, 0)
			streamTile.at(6, l.b, rowBytes, 0)
			multiplyTiles(0, 4, 6)
			streamTile.at(7, l.b, rowBytes, tileBytes)
			multiplyTiles(1, 4, 7)
			loadTile.at(5, l.a, rowBytes, tileBytes)
			multiplyTiles(2, 5, 6)
			multiplyTiles(3, 5, 7)
		})
		eachSum(storeTile)
	}, releaseTiles
}

// byDotProducts takes eight rows of a block at a time: their sums are in Z0 to Z15, B in Z16 and Z17, and A in Z18.
func byDotProducts() (block func(tileLoop), end func()) {
	const rows, first, second, factor = 8, 16, 17, 18
	z := func(number int) reg.Register { return reg.Vector.Lookup(reg.Index(number), reg.S512) }
	return func(l tileLoop) {
		start, offset, top, row := reg.R11, reg.R12, reg.R13, reg.RDX
		build.MOVQ(l.b, start)
		build.MOVQ(l.c, top)
		build.XORQ(offset, offset)
		eachSum := func(visit func(sum reg.Register, at operand.Mem)) {
			build.MOVQ(top, row)
			for i := 0; i < 2*rows; i += 2 {
				visit(z(i), operand.Mem{Base: row})
				visit(z(i+1), operand.Mem{Base: row, Disp: 64})
				build.ADDQ(l.cStride, row)
			}
		}
		again := newLabel("rows")
		build.Label(string(again))
		ifAdds(func() { eachSum(func(sum reg.Register, at operand.Mem) { build.VMOVUPS(at, sum) }) }, func() {
			for i := range 2 * rows {
				build.VXORPS(z(i), z(i), z(i))
			}
		})
		build.MOVQ(start, l.b)
		build.Load(build.Param("a"), l.a)
		build.ADDQ(offset, l.a)
		l.eachStep(1, func() {
			for pair := range wideLanes {
				build.VMOVUPS(operand.Mem{Base: l.b, Disp: 64 * pair}, z(first))
				build.VMOVUPS(operand.Mem{Base: l.b, Disp: 64*pair + tileBytes}, z(second))
				for i := range rows {
					build.VBROADCASTSS(operand.Mem{Base: l.a, Disp: 64*i + 4*pair}, z(factor))
					dotBF16(2*i, first, factor)
					dotBF16(2*i+1, second, factor)
				}
			}
		})
		eachSum(func(sum reg.Register, at operand.Mem) { build.VMOVUPS(sum, at) })
		build.MOVQ(row, top)
		build.ADDQ(operand.U32(64*rows), offset)
		build.CMPQ(offset, operand.U32(2*tileBytes))
		build.JLT(again)
	}, func() {}
}

// finishRows generates simd.Finish, for whole vectors of results of size bytes.
func finishRows(name string, size uint8) {
	declare(name, "(out, addend *byte, sums, bias *float32, outStride, sumsStride, rows, cols int, alpha, beta float32)")
	out, addend, sums, bias, cols := integer("out"), integer("addend"), integer("sums"), integer("bias"), integer("cols")
	alpha, beta := scalar("alpha"), scalar("beta")
	count(integer("rows"), 1, func(reg.Register) {
		count(cols, wideLanes, func(col reg.Register) {
			at := func(base reg.Register, size uint8) operand.Mem {
				return operand.Mem{Base: base, Index: col, Scale: size}
			}
			v, absent := fma(alpha, at(sums, 4), at(bias, 4)), newLabel("absent")
			build.CMPQ(parameterAddress("addend"), operand.U8(0))
			build.JEQ(absent)
			if size == 2 {
				build.VFMADD231PS(loadBF16(at(addend, 2)), beta, v)
			} else {
				build.VFMADD231PS(at(addend, 4), beta, v)
			}
			if build.Label(string(absent)); size == 2 {
				storeBF16(at(out, 2), v)
			} else {
				store(at(out, 4), v)
			}
		})
		build.ADDQ(parameterAddress("outStride"), out)
		build.ADDQ(parameterAddress("outStride"), addend)
		build.ADDQ(parameterAddress("sumsStride"), sums)
	})
	leave()
}
