package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Six rows of two vectors leave registers for two vectors of B and two values of A.
const tallestStrip = 6

func products() {
	for rows := 1; rows <= tallestStrip; rows++ {
		strip(rows)
	}
}

// strip generates simd.Product for a few rows. Strides are in bytes, and addend and
// bias may be nil.
func strip(rows int) {
	declare(fmt.Sprint("strip", rows),
		"(c, a, b, addend, bias *float32, cStride, aStride, aStep, bStride, bPanel, addendStride, depth, width int, alpha float32)")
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
	eachRow("c", column, rows, func(_ int, at operand.Mem) { build.PREFETCHT0(at) })
	sums := make([][2]reg.VecVirtual, rows)
	for i := range sums {
		sums[i] = [2]reg.VecVirtual{zero(), zero()}
	}
	b, along := build.GP64(), build.GP64()
	build.MOVQ(panel, b)
	build.XORQ(along, along)
	unrolled(integer("depth"), func() {
		halves := [2]reg.VecVirtual{load(operand.Mem{Base: b}), load(operand.Mem{Base: b, Disp: 32})}
		for i, row := range sums {
			factor := unary(build.VBROADCASTSS, operand.Mem{Base: a[i], Index: along, Scale: 1})
			build.VFMADD231PS(halves[0], factor, row[0])
			build.VFMADD231PS(halves[1], factor, row[1])
		}
		build.ADDQ(bStride, b)
		build.ADDQ(aStep, along)
	})
	finish(sums, column)
	build.ADDQ(integer("bPanel"), panel)
	build.ADDQ(operand.U8(64), column)
	build.CMPQ(column, parameterAddress("width"))
	build.JLT(operand.LabelRef("panel"))
	leave()
}

// unrolled runs body left times, four at a time while it can.
func unrolled(left reg.Register, body func()) {
	for _, times := range []uint8{4, 1} {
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
func finish(sums [][2]reg.VecVirtual, column reg.Register) {
	alpha := scalar("alpha")
	for _, row := range sums {
		build.VMULPS(alpha, row[0], row[0])
		build.VMULPS(alpha, row[1], row[1])
	}
	for _, name := range []string{"bias", "addend"} {
		absent := newLabel("absent")
		build.CMPQ(parameterAddress(name), operand.U8(0))
		build.JEQ(absent)
		eachRow(name, column, len(sums), func(i int, at operand.Mem) {
			build.VADDPS(at, sums[i][0], sums[i][0])
			build.VADDPS(at.Offset(32), sums[i][1], sums[i][1])
		})
		build.Label(string(absent))
	}
	eachRow("c", column, len(sums), func(i int, at operand.Mem) {
		store(at, sums[i][0])
		store(at.Offset(32), sums[i][1])
	})
}

// eachRow visits a matrix parameter's rows at a column. The bias is the same in every row.
func eachRow(name string, column reg.Register, rows int, visit func(i int, at operand.Mem)) {
	at := integer(name)
	for i := range rows {
		if i > 0 && name != "bias" {
			build.ADDQ(parameterAddress(name+"Stride"), at)
		}
		visit(i, operand.Mem{Base: at, Index: column, Scale: 1})
	}
}
