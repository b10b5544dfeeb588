package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	dotsSignature = "(out, x *float32, codes, scales *byte, tables *[3][16]byte, " +
		"outStride, xStride, stride, scaleStride, scaleStep, count, depth, shift int, mask uint32, factor float32)"
	// Four sums for each of three rows leave registers for decoding.
	mostDotsRows = 3
	// readAhead is in bytes. The processor's own prefetcher stops at the end of each page.
	readAhead = 2048
)

func dots() {
	digits()
	for _, width := range []int{4, 8, 16, 32} {
		for rows := 1; rows <= mostDotsRows; rows++ {
			dotsOf(width, rows)
		}
	}
}

// dotsOf generates simd.Dots for codes of a width, and a few rows of X.
func dotsOf(width, rows int) {
	declare(fmt.Sprintf("dots%dx%d", width, rows), dotsSignature)
	step, chains := 4*lanes, 4
	if width == 4 {
		step, chains = 8*lanes, 1
	}
	xRows := []reg.Register{integer("x")}
	for len(xRows) < rows {
		xRows = append(xRows, sum(xRows[len(xRows)-1], integer("xStride"), 1))
	}
	accumulate := dotsDecoder(width)
	rowCodes, rowScales, depth := integer("codes"), integer("scales"), integer("depth")
	count(integer("count"), 1, func(j reg.Register) {
		sums := make([][]reg.VecVirtual, rows)
		for i := range sums {
			for range chains {
				sums[i] = append(sums[i], zero())
			}
		}
		codes, scales := build.GP64(), build.GP64()
		build.MOVQ(rowCodes, codes)
		build.MOVQ(rowScales, scales)
		count(depth, step, func(along reg.Register) {
			x := make([]operand.Mem, rows)
			for i, row := range xRows {
				x[i] = operand.Mem{Base: row, Index: along, Scale: 4}
			}
			for ahead := 0; ahead < step*width/8; ahead += 64 {
				build.PREFETCHT0(operand.Mem{Base: codes, Disp: readAhead + ahead})
			}
			accumulate(sums, x, operand.Mem{Base: codes}, scales)
			build.ADDQ(operand.U32(step*width/8), codes)
		})
		out := sum(integer("out"), j, 4)
		for _, own := range sums {
			for len(own) > 1 {
				own = append(own[2:], add(own[0], own[1]))
			}
			build.VMOVSS(mul(fold(own[0], add), scalar("factor")).AsX(), operand.Mem{Base: out})
			build.ADDQ(parameterAddress("outStride"), out)
		}
		build.ADDQ(parameterAddress("stride"), rowCodes)
		build.ADDQ(parameterAddress("scaleStride"), rowScales)
	})
	leave()
}

// dotsStep adds one step's products to each row's sums.
type dotsStep func(sums [][]reg.VecVirtual, x []operand.Mem, codes operand.Mem, scales reg.Register)

// dotsDecoder loads what decoding needs, once for all steps.
func dotsDecoder(width int) dotsStep {
	if width == 4 {
		return fp4Step()
	}
	var shift, mask reg.VecVirtual
	// On AMD's processors one pipe does all that crosses a register's halves, so upper halves go by way of memory.
	var halves operand.Mem
	if width == 8 {
		halves = operand.Mem{Base: build.GP64()}
		build.LEAQ(build.AllocLocal(96).Offset(31), halves.Base)
		build.ANDQ(operand.I8(-32), halves.Base)
		shift, mask = build.XMM(), scalar("mask")
		build.VMOVQ(parameterAddress("shift"), shift)
	}
	return func(sums [][]reg.VecVirtual, x []operand.Mem, codes operand.Mem, _ reg.Register) {
		var fp16 [4]value
		for i := 0; i < len(fp16) && width == 8; i += 2 {
			sixteen := and(unary(build.VPSLLW, shift, unary(build.VPMOVSXBW, codes.Offset(8*i))), mask)
			store(halves.Offset(16*i), sixteen)
			fp16[i], fp16[i+1] = sixteen.AsX(), halves.Offset(16*i+16)
		}
		for chain := range sums[0] {
			var w reg.VecVirtual
			switch at := codes.Offset(chain * width); width {
			case 32:
				w = load(at)
			case 16:
				w = loadBF16(at)
			default:
				w = unary(build.VCVTPH2PS, fp16[chain])
			}
			for i, own := range sums {
				build.VFMADD231PS(x[i].Offset(32*chain), w, own[chain])
			}
		}
	}
}
