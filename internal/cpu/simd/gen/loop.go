package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// routine is a function over the whole vectors that all of its slices have. Its
// first result is how many elements that was: none on a CPU without AVX2.
type routine struct {
	index, count reg.GPVirtual
	advance      []func()
}

// begin starts a routine, whose results after the first are 32 bits wide.
func begin(name, parameters string, results ...string) *routine {
	signature := "(" + parameters + ") (done int"
	for _, result := range results {
		signature += ", " + result
	}
	declare(name, signature+")")
	r := &routine{index: build.GP64(), count: build.GP64()}
	build.XORQ(r.index, r.index)
	build.CMPB(operand.NewDataAddr(operand.Symbol{Name: "·avx2"}, 0), operand.U8(0))
	build.JNE(operand.LabelRef("supported"))
	build.Store(r.index, build.Return("done"))
	for i := range results {
		build.MOVL(r.index.As32(), resultAddress(i+1))
	}
	build.RET()
	build.Label("supported")
	build.MOVQ(operand.I32(-1), r.count)
	return r
}

// slice returns the current vector of a slice whose elements have size bytes.
func (r *routine) slice(name string, size uint8) operand.Mem {
	r.limit(build.Load(build.Param(name).Len(), build.GP64()))
	return operand.Mem{Base: base(name), Index: r.index, Scale: size}
}

func (r *routine) floats(name string) operand.Mem { return r.slice(name, 4) }

// packed is slice for a []byte that holds elements of so many bits.
func (r *routine) packed(name string, bits int) operand.Mem {
	length := build.Load(build.Param(name).Len(), build.GP64())
	build.SHLQ(operand.U8(3), length)
	for w := bits; w > 1; w /= 2 {
		build.SHRQ(operand.U8(1), length)
	}
	r.limit(length)
	pointer := base(name)
	r.advance = append(r.advance, func() { build.ADDQ(operand.U8(bits*width()/8), pointer) })
	return operand.Mem{Base: pointer}
}

func (r *routine) limit(length reg.Register) {
	build.CMPQ(length, r.count)
	build.CMOVQCS(length, r.count)
}

// each runs body on every vector.
func (r *routine) each(body func()) { r.every(width(), body) }

// eachLight is each for a body so short that the loop's branch would set the pace.
func (r *routine) eachLight(body func()) {
	build.ANDQ(operand.I8(-width()), r.count)
	unroll(r.index, r.count, width(), body)
}

// every runs body on every run of step elements.
func (r *routine) every(step int, body func()) {
	build.ANDQ(operand.I8(-step), r.count)
	build.XORQ(r.index, r.index)
	repeat(r.index, r.count, step, func() {
		body()
		for _, advance := range r.advance {
			advance()
		}
	})
}

// end returns the first lane of each result.
func (r *routine) end(results ...reg.VecVirtual) {
	build.Store(r.count, build.Return("done"))
	for i, result := range results {
		build.VMOVSS(result.AsX(), resultAddress(i+1))
	}
	leave()
}

func leave() {
	build.VZEROUPPER()
	build.RET()
}

var labels int

func newLabel(name string) operand.LabelRef {
	labels++
	return operand.LabelRef(fmt.Sprint(name, labels))
}

// repeat is: for ; index < limit; index += step { body() }.
func repeat(index, limit reg.Register, step int, body func()) {
	top, test := newLabel("loop"), newLabel("test")
	build.JMP(test)
	build.Label(string(top))
	body()
	build.ADDQ(operand.U8(step), index)
	build.Label(string(test))
	build.CMPQ(index, limit)
	build.JLT(top)
}

// unroll is repeat with two bodies to a branch, for a limit that is a multiple of step.
func unroll(index, limit reg.Register, step int, body func()) {
	pairs := build.GP64()
	build.LEAQ(operand.Mem{Base: limit, Disp: -step}, pairs)
	repeat(index, pairs, step, func() {
		body()
		build.ADDQ(operand.U8(step), index)
		body()
	})
	repeat(index, limit, step, body)
}

// count is repeat from zero.
func count(limit reg.Register, step int, body func(index reg.Register)) {
	index := build.GP64()
	build.XORQ(index, index)
	repeat(index, limit, step, func() { body(index) })
}

func base(name string) reg.Register    { return build.Load(build.Param(name).Base(), build.GP64()) }
func integer(name string) reg.Register { return build.Load(build.Param(name), build.GP64()) }

// scalar returns a 32-bit parameter in every lane.
func scalar(name string) reg.VecVirtual { return unary(build.VBROADCASTSS, parameterAddress(name)) }

func parameterAddress(name string) operand.Mem {
	parameter, err := build.Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	return parameter.Addr
}

func resultAddress(index int) operand.Mem {
	result, err := build.ReturnIndex(index).Resolve()
	if err != nil {
		panic(err)
	}
	return result.Addr
}

// sum returns a + scale*b in a new register.
func sum(a, b reg.Register, scale uint8) reg.Register {
	out := build.GP64()
	build.LEAQ(operand.Mem{Base: a, Index: b, Scale: scale}, out)
	return out
}
