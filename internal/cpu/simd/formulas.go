package simd

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/expr"
)

// Block is how many elements a formula's accumulator holds with AVX-512. With AVX2 it holds half.
const Block = 16 * Lanes

// Formula is expr.Steps as a program over registers, each of which is a slice.
//
// A routine for each operation would take every intermediate value through memory. So the
// assembly is an interpreter: it holds a block in its accumulator, in the processor's own
// registers, and stores a value only if it is needed again later.
type Formula struct {
	// Registers has the Input or the Const that the caller must put in each, and else
	// an operation. The last is for the result, and may be an input's memory.
	Registers []expr.Node
	parts     []part
}

// part is steps in a row that the assembly can run, as code, or else one that it cannot.
type part struct {
	steps []step
	code  []int32
}

// step has registers for its arguments, and repeats the last of them for those that it lacks.
type step struct {
	op   expr.Op
	out  int
	args [3]int
}

// These instructions are no operations: x = y, y = x and x += y*z, for the accumulator x.
const (
	load int32 = iota
	store
	addProduct
	firstOperation
)

// vectorised are the instructions from firstOperation on. Each takes the accumulator as its first argument.
var vectorised = []expr.Op{
	expr.Mul, expr.MulAdd, expr.Add, expr.Sub, expr.Sigmoid, expr.Round, expr.Tanh, expr.Erf, expr.Exp, expr.Div, expr.Neg,
	expr.Less, expr.LessEqual, expr.Equal, expr.Select, expr.Min, expr.Max, expr.Abs, expr.Floor, expr.Sqrt, expr.Log,
}

// NewFormula compiles steps, the last of which must be an operation.
func NewFormula(steps expr.Steps) *Formula {
	f, register, lastUse := new(Formula), make([]int, len(steps)), make([]int, len(steps))
	for i, s := range steps {
		for _, arg := range s.Args[:s.Op.Arity()] {
			lastUse[arg] = i
		}
	}
	var free []int
	held := -1 // the step whose value is in the accumulator
	for i, s := range steps {
		next := step{op: s.Op}
		for j := 0; s.Op.Arity() > 0 && j < len(next.args); j++ {
			next.args[j] = register[s.Args[min(j, s.Op.Arity()-1)]]
		}
		for j, arg := range s.Args[:s.Op.Arity()] {
			if lastUse[arg] == i && steps[arg].Op.Arity() > 0 && !slices.Contains(s.Args[:j], arg) {
				free = append(free, register[arg])
			}
		}
		if last := len(free) - 1; last >= 0 && s.Op.Arity() > 0 && i < len(steps)-1 {
			register[i], free = free[last], free[:last]
		} else {
			register[i], f.Registers = len(f.Registers), append(f.Registers, s.Node)
		}
		if next.out = register[i]; s.Op.Arity() > 0 {
			f.add(next, held >= 0 && lastUse[held] == i)
			held = i
		}
	}
	return f
}

// add appends a step. lastReader says that nothing after it reads the step before.
func (f *Formula) add(s step, lastReader bool) {
	instruction := int32(slices.Index(vectorised, s.op))
	if instruction < 0 || len(f.parts) == 0 || f.parts[len(f.parts)-1].code == nil {
		f.parts = append(f.parts, part{})
	}
	p := &f.parts[len(f.parts)-1]
	if p.steps = append(p.steps, s); instruction < 0 {
		return
	}
	held, args := -1, s.args
	if instruction += firstOperation; len(p.steps) > 1 {
		held = p.steps[len(p.steps)-2].out
	}
	switch {
	case args[0] == held:
	case args[1] == held && (s.op == expr.Add || s.op == expr.Mul || s.op == expr.MulAdd):
		args[0], args[1] = args[1], args[0]
	case args[2] == held && s.op == expr.MulAdd:
		instruction, args = addProduct, [3]int{args[2], args[0], args[1]}
	default:
		p.code = append(p.code, load, int32(args[0]), 0)
	}
	if args[0] == held && lastReader && !slices.Contains(args[1:s.op.Arity()], held) {
		p.code = p.code[:len(p.code)-3] // its store
	}
	p.code = append(p.code, instruction, int32(args[1]), int32(args[2]), store, int32(s.out), 0)
}

// Run computes count elements: whole blocks, so that an element's bits do not depend on its place.
func (f *Formula) Run(registers [][]float32, count int) {
	for _, register := range registers[:len(f.Registers)] {
		_ = register[count-1]
	}
	for _, p := range f.parts {
		if p.code != nil && formulaAVX2(p.code, registers, count) == count {
			continue
		}
		for _, s := range p.steps {
			apply(s.op, registers[s.out][:count], registers[s.args[0]], registers[s.args[1]], registers[s.args[2]])
		}
	}
}

// apply spells out what GELU and its gradient are made of, for processors with no interpreter.
func apply(op expr.Op, dst, x, y, z []float32) {
	switch op {
	case expr.Round:
		RoundBF16(dst, x)
	case expr.Add:
		Add(dst, x, y)
	case expr.Mul:
		Multiply(dst, x, y)
	case expr.Sub:
		for i := range dst {
			dst[i] = x[i] - y[i]
		}
	case expr.MulAdd:
		for i := range dst {
			dst[i] = float32(expr.FusedMulAdd(float64(x[i]), float64(y[i]), float64(z[i])))
		}
	case expr.Sigmoid:
		for i := range dst {
			dst[i] = 1 / (1 + exp(-x[i]))
		}
	default:
		for i := range dst {
			dst[i] = op.Apply(x[i], y[i], z[i])
		}
	}
}
