package cpu

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/quant"
)

// strip is how many elements a formula takes at a time: few enough that its inputs, once
// they are widened, and the values that it stores stay in the L1 cache.
const strip = 512

// mostRegisters is how many a formula's list can have on the stack. A longer one is allocated.
const mostRegisters = 24

// source evaluates a backend.Source.
type source struct {
	backend.Source
	program *program
	// formula is nil for an input as it stands. constants has a filled strip for each of its registers that holds one.
	formula   *simd.Formula
	constants [][]float32
	registers span
	affine    affine
}

// newSource plans s. Its result is left unrounded if the caller stores it in BF16.
func (p *program) newSource(s backend.Source, storedInBF16 bool) *source {
	planned, e := &source{Source: s, program: p}, s.Expr
	if _, stored := s.Tensor(); s.Norm.Present() {
		planned.affine = p.newAffine(s.Norm)
	} else if !stored && !storedInBF16 {
		e = expr.Rounded(e, s.Format)
	}
	if e.Op == expr.Input {
		return planned
	}
	if e.Op == expr.Const {
		e = &expr.Expr{Node: expr.Node{Op: expr.Max}, Args: [3]*expr.Expr{e, e}} // a formula ends in an operation
	}
	planned.formula = simd.NewFormula(e.Steps())
	planned.constants, planned.registers = make([][]float32, len(planned.formula.Registers)), p.scratch.local(len(planned.formula.Registers)*strip)
	for i, node := range planned.formula.Registers {
		if node.Op == expr.Const {
			planned.constants[i] = p.scratch.constant(node)
		}
	}
	return planned
}

// evaluate returns len(dst) elements from first on: in dst, unless they need no computing.
// dst may be their own memory in a Whole input. With a norm, they are whole rows.
func (s *source) evaluate(w worker, first int, dst []float32) []float32 {
	if s.formula != nil {
		registers := slices.Grow(make([][]float32, 0, mostRegisters), len(s.constants))[:len(s.constants)]
		for at := 0; at < len(dst); at += strip {
			s.run(registers, w.floats(s.registers), first+at, dst[at:min(at+strip, len(dst))])
		}
		return dst
	}
	x := s.load(&s.Inputs[s.Expr.Index], first, len(dst), dst)
	if !s.Norm.Present() {
		return x
	}
	s.affine.normalize(dst, x, s.Norm, band{first: first / s.Cols, rows: len(dst) / s.Cols})
	if s.Format == quant.BF16 {
		simd.RoundBF16(dst, dst)
	}
	return dst
}

// run computes one strip.
func (s *source) run(registers [][]float32, memory []float32, first int, dst []float32) {
	padded, last := backend.RoundUp(len(dst), simd.Block), len(registers)-1
	for i, node := range s.formula.Registers {
		switch registers[i] = memory[i*strip:][:padded]; node.Op {
		case expr.Const:
			registers[i] = s.constants[i]
		case expr.Input:
			registers[i] = s.load(&s.Inputs[node.Index], first, len(dst), registers[i])
		default:
		}
	}
	if padded == len(dst) {
		registers[last] = dst
	}
	if s.formula.Run(registers, padded); padded != len(dst) {
		copy(dst, registers[last])
	}
}

// load returns count elements of a view, followed by anything up to the buffer's length.
func (s *source) load(v *backend.View, first, count int, buffer []float32) []float32 {
	inner := v.Layout.Inner()
	if v.Origin == backend.Stored && v.Tensor.Format == quant.FP32 && inner.Stride == 1 && first%inner.Size+len(buffer) <= inner.Size {
		return floats(v.Tensor)[v.Layout.At(first):][:len(buffer)]
	}
	eachRun(v.Layout, first, count, func(at, place, length int) {
		switch run := buffer[at:][:length]; inner.Stride {
		case 0:
			s.gather(v, run[:1], place, 1)
			simd.Spread(run, run[:1], length)
		default:
			s.gather(v, run, place, inner.Stride)
		}
	})
	return buffer
}

// eachRun cuts count elements of a layout, from first on, where its inner axis starts again.
func eachRun(l backend.Layout, first, count int, visit func(at, place, length int)) {
	size := l.Inner().Size
	for at := 0; at < count; {
		length := min(size-(first+at)%size, count-at)
		visit(at, l.At(first+at), length)
		at += length
	}
}

// gather fills run with what a view finds at evenly spaced places.
func (s *source) gather(v *backend.View, run []float32, place, stride int) {
	switch t := v.Tensor; {
	case v.Origin == backend.Position:
		for i := range run {
			run[i] = float32(place + i*stride)
		}
	case v.Origin == backend.Uniform:
		uniform(run, v.Key, s.program.control().Draw, place, stride)
	case t.Format == backend.Int32:
		pick(run, backend.Elements[int32](t), place, stride, func(n int32) float32 { return float32(n) })
	case t.Format == quant.FP32 && stride == 1:
		copy(run, floats(t)[place:])
	case t.Format == quant.FP32:
		pick(run, floats(t), place, stride, func(x float32) float32 { return x })
	case stride == 1:
		read(column(t).Slice(place, len(run)), run)
	default:
		pick(run, backend.Elements[uint16](t), place, stride, func(code uint16) float32 { return t.Format.Decode(uint32(code)) })
	}
}

func pick[T any](run []float32, from []T, place, stride int, value func(T) float32) {
	for i := range run {
		run[i] = value(from[place+i*stride])
	}
}

func uniform(run []float32, key uint64, draw uint32, place, stride int) {
	var bits [backend.UniformRow]uint16
	row := -1
	for i := range run {
		at := place + i*stride
		if at/len(bits) != row {
			row = at / len(bits)
			simd.RandomBits(bits[:], key, 0, draw, row)
		}
		run[i] = float32(bits[at%len(bits)]) * 0x1p-16
	}
}
