package expr

import (
	"fmt"
	"math"

	"github.com/octocoral-ml/octocoral/quant"
)

// Expr is a node of a formula. Nodes never change, so formulas can share them.
type Expr struct {
	Node
	Args [3]*Expr
}

// Node is an operation, without its arguments.
type Node struct {
	Op Op
	// Index is an Input's number, and bits are a Const's value.
	Index int
	bits  uint32
	// Approximate lets a GPU use its quick instructions, which are enough for a BF16 result.
	Approximate bool
}

// Value returns a Const's.
func (n Node) Value() float32 { return math.Float32frombits(n.bits) }

// In returns an input.
func In(index int) *Expr { return &Expr{Node: Node{Op: Input, Index: index}} }

// Number returns a constant, rounded to FP32.
func Number(value float64) *Expr {
	return &Expr{Node: Node{Op: Const, bits: math.Float32bits(float32(value))}}
}

// Is reports whether e is that constant.
func (e *Expr) Is(value float32) bool { return e.Op == Const && e.Value() == value }

// Of applies an operation to its arguments.
func Of(op Op, args ...*Expr) *Expr {
	e := &Expr{Node: Node{Op: op}}
	copy(e.Args[:], args)
	switch a, b := e.Args[0], e.Args[1]; {
	case op == Add && a.Op == Mul:
		return Of(MulAdd, a.Args[0], a.Args[1], b)
	case op == Add && b.Op == Mul:
		return Of(MulAdd, b.Args[0], b.Args[1], a)
	}
	return e.simplified()
}

// Rounded returns e rounded to FP32 or BF16.
func Rounded(e *Expr, format quant.Format) *Expr {
	if e.Op == Round || format == quant.FP32 {
		return e
	}
	return (&Expr{Node{Op: Round}, [3]*Expr{e}}).simplified()
}

// simplified folds constants and factors of one, and spells out the commonest powers.
func (e *Expr) simplified() *Expr {
	switch a, b := e.Args[0], e.Args[1]; {
	case e.Op == Mul && a.Is(1):
		return b
	case (e.Op == Mul || e.Op == Pow) && b.Is(1):
		return a
	case e.Op == Pow && b.Is(2):
		return Of(Mul, a, a)
	case e.Op == Pow && b.Is(3):
		return Of(Mul, Of(Mul, a, a), a)
	}
	var values [3]float32
	for i, arg := range e.Args[:e.Op.Arity()] {
		if arg.Op != Const {
			return e
		}
		values[i] = arg.Value()
	}
	return Number(float64(e.Op.Apply(values[0], values[1], values[2])))
}

// rewrite rebuilds e from its leaves up, visiting a shared node once.
func (e *Expr) rewrite(change func(*Expr) *Expr) *Expr {
	done := map[*Expr]*Expr{}
	var visit func(*Expr) *Expr
	visit = func(old *Expr) *Expr {
		if done[old] == nil {
			rebuilt := *old
			for i := range old.Op.Arity() {
				rebuilt.Args[i] = visit(old.Args[i])
			}
			done[old] = change(&rebuilt)
		}
		return done[old]
	}
	return visit(e)
}

// With returns e with a formula in the place of each input.
func (e *Expr) With(inputs ...*Expr) *Expr {
	return e.rewrite(func(node *Expr) *Expr {
		switch node.Op {
		case Input:
			return inputs[node.Index]
		case Const:
			return node
		default:
			return node.simplified()
		}
	})
}

// For returns e with the accuracy that a result in format needs.
func (e *Expr) For(format quant.Format) *Expr {
	return e.rewrite(func(node *Expr) *Expr {
		node.Approximate = format == quant.BF16 && operations[node.Op].approximate != ""
		return node
	})
}

// Step is a node of a flattened formula. Its arguments are earlier steps.
type Step struct {
	Node
	Args [3]int
}

// Steps is a formula in order of evaluation. The last step is the result.
type Steps []Step

// Steps flattens e. Equal parts become one step.
func (e *Expr) Steps() (steps Steps) {
	places, equal := map[*Expr]int{}, map[Step]int{}
	var visit func(*Expr) int
	visit = func(node *Expr) int {
		if at, ok := places[node]; ok {
			return at
		}
		step := Step{Node: node.Node}
		for i := range node.Op.Arity() {
			step.Args[i] = visit(node.Args[i])
		}
		if _, ok := equal[step]; !ok {
			equal[step], steps = len(steps), append(steps, step)
		}
		places[node] = equal[step]
		return equal[step]
	}
	visit(e)
	return steps
}

// Evaluate defines a formula's value: each step is computed in float64, and rounded to FP32.
func (steps Steps) Evaluate(inputs ...float32) float32 {
	values := make([]float32, len(steps))
	for i, s := range steps {
		switch s.Op {
		case Input:
			values[i] = inputs[s.Index]
		case Const:
			values[i] = s.Value()
		default:
			values[i] = s.Op.Apply(values[s.Args[0]], values[s.Args[1]], values[s.Args[2]])
		}
	}
	return values[len(steps)-1]
}

// Apply is one operation of Evaluate, on as many arguments as it takes.
func (op Op) Apply(a, b, c float32) float32 {
	return float32(operations[op].value(float64(a), float64(b), float64(c)))
}

// String names the operations, in order, as in "mul sigmoid mul".
func (steps Steps) String() (names string) {
	for _, s := range steps {
		if s.Op.Arity() > 0 {
			names += fmt.Sprint(" ", s.Op)
		}
	}
	if names == "" {
		return "copy"
	}
	return names[1:]
}
