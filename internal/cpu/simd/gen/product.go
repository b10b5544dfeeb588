package main

import (
	"fmt"
	"slices"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Six rows of two vectors leave registers for two vectors of B and two values of A.
const tallestStrip = 6

func products() {
	for rows := 1; rows <= tallestStrip; rows++ {
		strip(fmt.Sprint("strip", rows), rows, 2)
	}
}

// wideProducts have registers for four panels, of a vector each.
func wideProducts() {
	for rows := 1; rows <= tallestStrip; rows++ {
		strip(fmt.Sprint("strip", rows), rows, 1)
		strip(fmt.Sprint("broadStrip", rows), rows, 4)
	}
}

// strip generates simd.Product for a few rows, and so many vectors of each at a time. Strides
// are in bytes, and addend, bias and ahead may be nil.
func strip(name string, rows, vectors int) {
	declare(name,
		"(c, a, b, addend, bias *float32, ahead *[2][3]uintptr, cStride, aStride, aStep, bStride, bPanel, addendStride, depth, width int, alpha float32)")
	a := []reg.Register{integer("a")}
	for stride := integer("aStride"); len(a) < rows; {
		a = append(a, sum(a[len(a)-1], stride, 1))
	}
	aStep, bStride := integer("aStep"), integer("bStride")
	column := build.GP64() // in bytes
	build.XORQ(column, column)
	panel := build.AllocLocal(8)
	build.MOVQ(integer("b"), panel)

	build.Label("panel")
	eachVector("c", column, rows, vectors, func(_, j int, at operand.Mem) {
		if wide || j == 0 {
			build.PREFETCHT0(at)
		}
	})
	readAheadOf(column, max(vectors/4*4, 1))
	sums := make([][]reg.VecVirtual, rows)
	for i := range rows * vectors {
		sums[i/vectors] = append(sums[i/vectors], zero())
	}
	b, along := build.GP64(), build.GP64()
	build.MOVQ(panel, b)
	build.XORQ(along, along)
	places, panels := []operand.Mem{{Base: b}, {Base: b, Disp: 32}}[:min(vectors, 2)], 1
	if vectors == 4 {
		next := integer("bPanel")
		places, panels = []operand.Mem{{Base: b}, {Base: b, Index: next, Scale: 1}, {Base: b, Index: next, Scale: 2}, {Base: b, Index: sum(next, next, 2), Scale: 1}}, 4
	}
	unrolled(integer("depth"), func() {
		var right []reg.VecVirtual
		for _, at := range places {
			right = append(right, load(at))
		}
		for i, row := range sums {
			factor := unary(build.VBROADCASTSS, operand.Mem{Base: a[i], Index: along, Scale: 1})
			for j, total := range row {
				build.VFMADD231PS(right[j], factor, total)
			}
		}
		build.ADDQ(bStride, b)
		build.ADDQ(aStep, along)
	})
	finish(sums, column)
	for range panels {
		build.ADDQ(integer("bPanel"), panel)
	}
	build.ADDQ(operand.U32(64*panels), column)
	build.CMPQ(column, parameterAddress("width"))
	build.JLT(operand.LabelRef("panel"))
	leave()
}

// readAheadOf asks for the lines of simd.Product's Ahead that belong to some panels, from a column on.
func readAheadOf(column reg.Register, panels int) {
	streams, none := integer("ahead"), newLabel("none")
	build.TESTQ(streams, streams)
	build.JEQ(none)
	for i := range 2 * panels {
		field := func(n int) operand.Mem { return operand.Mem{Base: streams, Disp: 8 * (i%2*3 + n)} }
		at := build.GP64()
		build.LEAQ(operand.Mem{Base: column, Disp: i / 2 * 64}, at)
		build.SHRQ(operand.U8(6), at)
		build.IMULQ(field(2), at)
		build.ADDQ(field(0), at)
		for range tallestStrip {
			build.PREFETCHT1(operand.Mem{Base: at})
			build.ADDQ(field(1), at)
		}
	}
	build.Label(string(none))
}

// unrolled runs body left times, as many at a time as it can.
func unrolled(left reg.Register, body func()) {
	for _, times := range []uint8{16, 4, 1} {
		top, test := newLabel("loop"), newLabel("test")
		build.JMP(test)
		build.Label(string(top))
		for range times {
			body()
		}
		build.SUBQ(operand.U8(times), left)
		build.Label(string(test))
		build.CMPQ(left, operand.U8(times))
		build.JGE(top)
	}
}

// finish stores alpha*sums + bias + addend.
func finish(sums [][]reg.VecVirtual, column reg.Register) {
	alpha, rows, vectors := scalar("alpha"), len(sums), len(sums[0])
	for _, total := range slices.Concat(sums...) {
		build.VMULPS(alpha, total, total)
	}
	for _, name := range []string{"bias", "addend"} {
		absent := newLabel("absent")
		build.CMPQ(parameterAddress(name), operand.U8(0))
		build.JEQ(absent)
		eachVector(name, column, rows, vectors, func(i, j int, at operand.Mem) { build.VADDPS(at, sums[i][j], sums[i][j]) })
		build.Label(string(absent))
	}
	eachVector("c", column, rows, vectors, func(i, j int, at operand.Mem) { store(at, sums[i][j]) })
}

// eachVector visits a matrix parameter's rows from a column on. The bias is the same in every row.
func eachVector(name string, column reg.Register, rows, vectors int, visit func(i, j int, at operand.Mem)) {
	at := integer(name)
	for i := range rows {
		if i > 0 && name != "bias" {
			build.ADDQ(parameterAddress(name+"Stride"), at)
		}
		for j := range vectors {
			visit(i, j, operand.Mem{Base: at, Index: column, Scale: 1, Disp: 4 * width() * j})
		}
	}
}
