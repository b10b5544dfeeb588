package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	dotsSignature = "(out, x *float32, codes, scales *byte, bytes *[2][16]byte, " +
		"outStride, xStride, stride, scaleStride, scaleStep, count, depth, shift int, mask uint32, factor float32)"
	// Four sums for each of three rows leave registers for decoding.
	mostDotsRows = 3
	// readAhead is in bytes. The processor's own prefetcher stops at the end of each page.
	readAhead = 2048
)

func dots() {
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
	if width == 8 {
		shift, mask = build.XMM(), scalar("mask")
		build.VMOVQ(parameterAddress("shift"), shift)
	}
	return func(sums [][]reg.VecVirtual, x []operand.Mem, codes operand.Mem, _ reg.Register) {
		var halves reg.VecVirtual
		for chain := range sums[0] {
			at, w := codes.Offset(chain*width), build.YMM()
			switch {
			case width == 32:
				w = load(at)
			case width == 16:
				w = loadBF16(at)
			case chain%2 == 0:
				halves = and(unary(build.VPSLLW, shift, unary(build.VPMOVSXBW, at)), mask)
				build.VCVTPH2PS(halves.AsX(), w)
			default:
				build.VEXTRACTI128(operand.U8(1), halves, halves.AsX())
				build.VCVTPH2PS(halves.AsX(), w)
			}
			for i, own := range sums {
				build.VFMADD231PS(x[i].Offset(32*chain), w, own[chain])
			}
		}
	}
}

// fp4Step keeps the eight codes of each 32 bits in their lane. So a lane's products share one
// scale, which multiplies their sum.
func fp4Step() dotsStep {
	var tables [2]reg.VecVirtual
	for i := range tables {
		tables[i] = build.YMM()
		build.VBROADCASTI128(operand.Mem{Base: integer("bytes"), Disp: 16 * i}, tables[i])
	}
	scaleStep := integer("scaleStep")
	shuffle := binary(build.VPSHUFB)
	// Unpacking spreads a half of 16 bytes over all four lanes, so each lane's bytes go to both halves first.
	bothHalves := table(func(i int) uint32 { return []uint32{0x05040100, 0x0D0C0908, 0x07060302, 0x0F0E0B0A}[i%4] })
	twoLanesEach := table(func(i int) uint32 { return 0x00800080 + uint32(i%4)*0x01000100 })
	return func(sums [][]reg.VecVirtual, x []operand.Mem, codes operand.Mem, scales reg.Register) {
		build.PREFETCHT0(operand.Mem{Base: scales, Disp: readAhead / 8})
		scale := build.YMM()
		build.VMOVD(operand.Mem{Base: scales}, scale.AsX())
		build.VPSHUFB(twoLanesEach, scale.AsX(), scale.AsX())
		build.VPSRAW(operand.U8(1), scale.AsX(), scale.AsX())
		build.VPAND(words(0xBFFF), scale.AsX(), scale.AsX())
		build.VCVTPH2PS(scale.AsX(), scale)
		build.LEAQ(operand.Mem{Base: scales, Index: scaleStep, Scale: 4}, scales)
		both := shuffle(codes, bothHalves)
		for nibble := range 2 {
			if nibble == 1 {
				both = right(both, 4)
			}
			picks, partial := and(both, bits(0x0F0F0F0F)), make([]reg.VecVirtual, len(sums))
			low, high := shuffle(tables[0], picks), shuffle(tables[1], picks)
			for half, unpack := range []func(...operand.Op){build.VPUNPCKLBW, build.VPUNPCKHBW} {
				pairs := binary(unpack)(low, high)
				for odd := range 2 {
					w := widenHalf(pairs, odd)
					for i := range partial {
						if at := x[i].Offset(32 * (4*half + 2*odd + nibble)); partial[i] == nil {
							partial[i] = mul(w, at)
						} else {
							build.VFMADD231PS(at, w, partial[i])
						}
					}
				}
			}
			for i, own := range sums {
				build.VFMADD231PS(partial[i], scale, own[0])
			}
		}
	}
}

// widenHalf returns the first or the second BF16 of each lane, in FP32.
func widenHalf(pairs reg.VecVirtual, which int) reg.VecVirtual {
	if which == 0 {
		return left(pairs, 16)
	}
	return and(pairs, bits(0xFFFF0000))
}
