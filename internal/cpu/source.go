package cpu

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/quant"
)

// strip is how many elements a formula takes through each step at a time: few enough
// that the values of all its steps stay in the L1 cache.
const strip = 512

// mostRegisters bounds the values that a formula holds at once, so that their list
// fits on the stack. A longer one is allocated.
const mostRegisters = 24

// source evaluates a backend.Source, as a program for a machine whose registers are strips.
type source struct {
	backend.Source
	program *program
	steps   []instruction
	// constants has a filled strip for each register that holds one, and nil for the others.
	constants [][]float32
	registers span
	affine    affine
}

type instruction struct {
	expr.Node
	out  int
	args [3]int
}

// newSource plans s. Its result is left unrounded if the caller stores it in BF16.
func (p *program) newSource(s backend.Source, storedInBF16 bool) *source {
	planned, formula := &source{Source: s, program: p}, s.Expr
	if _, stored := s.Tensor(); s.Norm.Present() {
		planned.affine = p.newAffine(s.Norm)
	} else if !stored && !storedInBF16 {
		formula = expr.Rounded(formula, s.Format)
	}
	planned.assign(formula.Steps(), &p.scratch)
	planned.registers = p.scratch.local(len(planned.constants) * strip)
	return planned
}

// assign gives each step a register, which is free again after its last use.
func (s *source) assign(steps expr.Steps, memory *scratch) {
	lastUse, register := make([]int, len(steps)), make([]int, len(steps))
	for i, step := range steps {
		for _, arg := range step.Args[:step.Op.Arity()] {
			lastUse[arg] = i
		}
	}
	var free []int
	for i, step := range steps {
		in := instruction{Node: step.Node}
		for j := range in.args {
			arg := step.Args[min(j, max(step.Op.Arity()-1, 0))]
			if in.args[j] = register[arg]; j < step.Op.Arity() && lastUse[arg] == i && steps[arg].Op != expr.Const {
				free, lastUse[arg] = append(free, register[arg]), -1
			}
		}
		switch last := len(free) - 1; {
		case step.Op == expr.Const:
			in.out, s.constants = len(s.constants), append(s.constants, memory.constant(step.Node))
		case last >= 0:
			in.out, free = free[last], free[:last]
		default:
			in.out, s.constants = len(s.constants), append(s.constants, nil)
		}
		register[i], s.steps = in.out, append(s.steps, in)
	}
}

// evaluate returns len(dst) elements from first on: in dst, unless they need no computing.
// dst may be their own memory in a Whole input. With a norm, they are whole rows.
func (s *source) evaluate(w worker, first int, dst []float32) []float32 {
	if s.Expr.Op == expr.Input && len(s.steps) == 1 && s.Inputs[s.Expr.Index].Whole() && s.Inputs[s.Expr.Index].Tensor.Format != backend.Int32 {
		x := read(column(s.Inputs[s.Expr.Index].Tensor).Slice(first, len(dst)), dst)
		if !s.Norm.Present() {
			return x
		}
		s.affine.normalize(dst, x, s.Norm, band{first: first / s.Cols, rows: len(dst) / s.Cols})
		if s.Format == quant.BF16 {
			simd.RoundBF16(dst, dst)
		}
		return dst
	}
	registers := slices.Grow(make([][]float32, 0, mostRegisters), len(s.constants))[:len(s.constants)]
	for at := 0; at < len(dst); at += strip {
		s.run(registers, w.floats(s.registers), first+at, dst[at:min(at+strip, len(dst))])
	}
	return dst
}

// run computes one strip. It rounds that up to whole vectors, since the last bits of a
// routine and of its plain twin may differ, and must not depend on an element's place.
func (s *source) run(registers [][]float32, memory []float32, first int, dst []float32) {
	padded := backend.RoundUp(len(dst), simd.Lanes)
	var out []float32
	for i := range s.steps {
		in := &s.steps[i]
		if out = memory[in.out*strip:][:padded]; i == len(s.steps)-1 && padded == len(dst) {
			out = dst
		}
		switch in.Op {
		case expr.Const:
			out = s.constants[in.out][:padded]
		case expr.Input:
			out = s.load(&s.Inputs[in.Index], first, len(dst), out)
		default:
			simd.Apply(in.Op, out, registers[in.args[0]], registers[in.args[1]], registers[in.args[2]])
		}
		registers[in.out] = out
	}
	if &out[0] != &dst[0] {
		copy(dst, out)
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
		pick(run, backend.Elements[int32](t)[place:], stride, func(n int32) float32 { return float32(n) })
	case t.Format == quant.FP32 && stride == 1:
		copy(run, floats(t)[place:])
	case t.Format == quant.FP32:
		pick(run, floats(t)[place:], stride, func(x float32) float32 { return x })
	case stride == 1:
		read(column(t).Slice(place, len(run)), run)
	default:
		pick(run, backend.Elements[uint16](t)[place:], stride, func(code uint16) float32 { return t.Format.Decode(uint32(code)) })
	}
}

func pick[T any](run []float32, from []T, stride int, value func(T) float32) {
	for i := range run {
		run[i] = value(from[i*stride])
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
