package expr

import (
	"math"

	"github.com/octocoral-ml/octocoral/quant"
)

// Op is what a node computes. Min and Max keep NaN, and a comparison gives 1 or 0.
type Op uint8

// The operations, with the arguments a, b and c.
const (
	Input Op = iota
	Const
	Round // to BF16
	Add
	Sub
	Mul
	Div
	MulAdd // a*b + c, rounded once
	Min
	Max
	Pow
	Less
	LessEqual
	Equal
	Select // c where a is zero, and b elsewhere
	Neg
	Abs
	Floor
	Sqrt
	Exp
	Expm1
	Log
	Log1p
	Sin
	Cos
	Tanh
	Sigmoid
	Erf
	// Ops is how many there are.
	Ops
)

// operation is all that is known of an Op, but for its derivative.
type operation struct {
	name  string
	arity int
	value func(a, b, c float64) float64
	// cuda spells it for elementwise/functions.cuh. approximate, if set, is good to 2^-11.
	cuda, approximate string
}

func unary(name string, value func(float64) float64, cuda, approximate string) operation {
	return operation{name, 1, func(a, _, _ float64) float64 { return value(a) }, cuda, approximate}
}

func binary(name string, value func(a, b float64) float64, cuda string) operation {
	return operation{name, 2, func(a, b, _ float64) float64 { return value(a, b) }, cuda, ""}
}

func choose(condition bool, yes, no float64) float64 {
	if condition {
		return yes
	}
	return no
}

// FusedMulAdd returns a number that rounds to FP32 as a*b + c does, for FP32 arguments.
// Their product is exact, and an inexact sum is made odd, so that it is no false tie.
func FusedMulAdd(a, b, c float64) float64 {
	product := float64(a * b)
	sum := product + c
	part := sum - product
	if lost := (product - (sum - part)) + (c - part); math.Abs(lost) > 0 && math.Float64bits(sum)&1 == 0 {
		return math.Nextafter(sum, math.Copysign(math.Inf(1), lost))
	}
	return sum
}

var operations = [Ops]operation{
	Input:     {name: "input"},
	Const:     {name: "const"},
	Round:     unary("round", func(a float64) float64 { return float64(quant.BF16.Round(float32(a))) }, "round_to<kBF16>($a)", ""),
	Add:       binary("add", func(a, b float64) float64 { return a + b }, "$a+$b"),
	Sub:       binary("sub", func(a, b float64) float64 { return a - b }, "$a-$b"),
	Mul:       binary("mul", func(a, b float64) float64 { return a * b }, "$a*$b"),
	Div:       binary("div", func(a, b float64) float64 { return a / b }, "$a/$b"),
	MulAdd:    {"muladd", 3, FusedMulAdd, "fmaf($a,$b,$c)", ""},
	Min:       binary("min", func(a, b float64) float64 { return min(a, b) }, "least($a,$b)"),
	Max:       binary("max", func(a, b float64) float64 { return max(a, b) }, "greatest($a,$b)"),
	Pow:       binary("pow", math.Pow, "power($a,$b)"),
	Less:      binary("less", func(a, b float64) float64 { return choose(a < b, 1, 0) }, "float($a<$b)"),
	LessEqual: binary("lessequal", func(a, b float64) float64 { return choose(a <= b, 1, 0) }, "float($a<=$b)"),
	Equal:     binary("equal", func(a, b float64) float64 { return choose(a == b, 1, 0) }, "float($a==$b)"),
	Select:    {"select", 3, func(a, b, c float64) float64 { return choose(a != 0, b, c) }, "$a!=0.0f?$b:$c", ""},
	Neg:       unary("neg", func(a float64) float64 { return -a }, "-$a", ""),
	Abs:       unary("abs", math.Abs, "fabsf($a)", ""),
	Floor:     unary("floor", math.Floor, "floorf($a)", ""),
	Sqrt:      unary("sqrt", math.Sqrt, "sqrtf($a)", ""),
	Exp:       unary("exp", math.Exp, "expf($a)", "__expf($a)"),
	Expm1:     unary("expm1", math.Expm1, "expm1f($a)", ""),
	Log:       unary("log", math.Log, "logf($a)", ""),
	Log1p:     unary("log1p", math.Log1p, "log1pf($a)", ""),
	Sin:       unary("sin", math.Sin, "sine($a)", ""),
	Cos:       unary("cos", math.Cos, "cosine($a)", ""),
	Tanh:      unary("tanh", math.Tanh, "tanhf($a)", "quick_tanh($a)"),
	Sigmoid:   unary("sigmoid", func(a float64) float64 { return 1 / (1 + math.Exp(-a)) }, "1.0f/(1.0f+expf(-$a))", "quick_sigmoid($a)"),
	Erf:       unary("erf", math.Erf, "erff($a)", ""),
}

// Arity returns the number of arguments.
func (op Op) Arity() int { return operations[op].arity }

func (op Op) String() string { return operations[op].name }
