package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Go's assembler knows neither AVX-512's BF16 instructions nor AMX's, so these write their bytes. They take
// registers by number, or physical ones among the first eight, which avo must not give to anything else.

func raw(what string, code ...byte) {
	build.Comment(what)
	for _, b := range code {
		build.Instruction(&ir.Instruction{Opcode: "BYTE", Operands: []operand.Op{operand.U8(b)}})
	}
}

func registers(first, second int) byte { return byte(0xC0 | first&7<<3 | second&7) }

// dotBF16 is VDPBF16PS on ZMM registers: EVEX.512.F3.0F38.W0 52.
func dotBF16(sum, a, b int) {
	high := byte(^(sum>>3&1<<7 | b>>4<<6 | b>>3&1<<5 | sum>>4<<4) & 0xF0)
	raw("VDPBF16PS", 0x62, high|2, byte(^a&15<<3|6), byte(0x40|^a>>4&1<<3), 0x52, registers(sum, b))
}

// The prefixes that tell AMX's instructions apart. All are VEX.128.0F38.W0.
const (
	noPrefix = iota
	prefix66
	prefixF3
	prefixF2
)

func tileInstruction(what string, prefix, third int, code ...byte) {
	raw(what, append([]byte{0xC4, 0xE2, byte(^third&15<<3 | prefix)}, code...)...)
}

func configureTiles(at reg.GPPhysical) {
	tileInstruction("LDTILECFG", noPrefix, 0, 0x49, byte(at.PhysicalIndex()))
}

func releaseTiles()     { tileInstruction("TILERELEASE", noPrefix, 0, 0x49, 0xC0) }
func zeroTile(tile int) { tileInstruction("TILEZERO", prefixF2, 0, 0x49, registers(tile, 0)) }

func multiplyTiles(sum, a, b int) { tileInstruction("TDPBF16PS", prefixF3, b, 0x5C, registers(sum, a)) }

// tileMove is one of the instructions that take a tile's rows at base + offset, stride apart.
type tileMove struct {
	name   string
	prefix int
}

var (
	loadTile, storeTile = tileMove{"TILELOADD", prefixF2}, tileMove{"TILESTORED", prefixF3}
	// streamTile keeps what it loads from pushing anything out of the L1 cache.
	streamTile = tileMove{"TILELOADDT1", prefix66}
)

func (m tileMove) at(tile int, base, stride reg.GPPhysical, offset int) {
	tileInstruction(m.name, m.prefix, 0, 0x4B, byte(0x84|tile<<3), byte(stride.PhysicalIndex()<<3|base.PhysicalIndex()), byte(offset), byte(offset>>8), 0, 0)
}
