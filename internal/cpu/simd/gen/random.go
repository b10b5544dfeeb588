package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// philox runs four counters at once. Each of their words is the low half of a 64-bit
// lane, whose high half is ignored.
func philox() {
	r := begin("philox", "random []uint16, row, stream, draw, key0, key1 uint32")
	random := r.slice("random", 2)
	// In this order, interleaving leaves the counters' results in sequence.
	counters := load(table(func(i int) uint32 { return []uint32{0, 2, 1, 3}[i/2] }))
	xor, product := binary(build.VPXOR), binary(build.VPMULUDQ)
	high := func(v value) value { return unary(build.VPSRLQ, operand.U8(32), v) }
	join := func(low, high value) reg.VecVirtual {
		out := build.YMM()
		build.VPBLENDD(operand.U8(0xAA), unary(build.VPSLLQ, operand.U8(32), high), low, out)
		return out
	}
	r.every(4*lanes, func() {
		c, key0, key1 := [4]value{counters, scalar("row"), scalar("stream"), scalar("draw")}, scalar("key0"), scalar("key1")
		for range 10 {
			first, second := product(c[0], bits(0xD2511F53)), product(c[2], bits(0xCD9E8D57))
			c = [4]value{xor(high(second), xor(c[1], key0)), second, xor(high(first), xor(c[3], key1)), first}
			key0, key1 = addInt(key0, bits(0x9E3779B9)), addInt(key1, bits(0xBB67AE85))
		}
		front, back := join(c[0], c[1]), join(c[2], c[3])
		store(random, binary(build.VPUNPCKLQDQ)(front, back))
		store(random.Offset(32), binary(build.VPUNPCKHQDQ)(front, back))
		build.VPADDD(bits(4), counters, counters)
	})
	r.end()
}
