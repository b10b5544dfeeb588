package graph

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/internal/lower"
)

// entry is what is known of one stock op.
type entry struct {
	// name is the function of package gorgonia that makes it.
	name string
	// rule is nil for an op that is refused, and instead is then the way out.
	rule    func(n stockNode) (lower.Rule, error)
	instead string
	// wrongGradient says that gorgonia.Grad spells a wrong one, so instead applies to training.
	wrongGradient bool
}

// stockNode is a node, with the private struct of its op.
type stockNode struct {
	*gorgonia.Node
	op reflect.Value
}

func asStock(node *gorgonia.Node) stockNode {
	return stockNode{node, reflect.Indirect(reflect.ValueOf(node.Op()))}
}

func formula(name string, e *expr.Expr) entry {
	return entry{name: name, rule: func(stockNode) (lower.Rule, error) { return lower.Elementwise(e), nil }}
}

func ruled(name string, rule func(n stockNode) lower.Rule) entry {
	return entry{name: name, rule: func(n stockNode) (lower.Rule, error) { return rule(n), nil }}
}

func (e entry) forwardOnly(instead string) entry {
	e.wrongGradient, e.instead = true, instead
	return e
}

var a, b, one = expr.In(0), expr.In(1), expr.Number(1)

// stock has Gorgonia's ops by keyOf, those that gorgonia.Grad adds among them. Mean, Rectify,
// LeakyRelu and the Broadcast functions are made of these.
var stock = map[string]entry{
	"+":  formula("Add", expr.Of(expr.Add, a, b)),
	"-":  formula("Sub", expr.Of(expr.Sub, a, b)),
	"⊙":  formula("HadamardProd", expr.Of(expr.Mul, a, b)),
	"÷":  formula("HadamardDiv", expr.Of(expr.Div, a, b)),
	"^":  formula("Pow", expr.Of(expr.Pow, a, b)),
	"<":  formula("Lt", expr.Of(expr.Less, a, b)),
	">":  formula("Gt", expr.Of(expr.Less, b, a)),
	"<=": formula("Lte", expr.Of(expr.LessEqual, a, b)),
	">=": formula("Gte", expr.Of(expr.LessEqual, b, a)),
	"==": formula("Eq", expr.Of(expr.Equal, a, b)),
	"!=": formula("Ne", expr.Of(expr.Sub, one, expr.Of(expr.Equal, a, b))),

	"neg":      formula("Neg", expr.Of(expr.Neg, a)),
	"abs":      formula("Abs", expr.Of(expr.Abs, a)),
	"sign":     formula("Sign", expr.Sign(a)),
	"floor":    formula("Floor", expr.Of(expr.Floor, a)),
	"ceil":     formula("Ceil", expr.Of(expr.Neg, expr.Of(expr.Floor, expr.Of(expr.Neg, a)))),
	"square":   formula("Square", expr.Of(expr.Mul, a, a)),
	"cube":     formula("Cube", expr.Of(expr.Pow, a, expr.Number(3))),
	"sqrt":     formula("Sqrt", expr.Of(expr.Sqrt, a)),
	"inv":      formula("Inverse", expr.Of(expr.Div, one, a)),
	"invSqrt":  formula("InverseSqrt", expr.Of(expr.Div, one, expr.Of(expr.Sqrt, a))).forwardOnly("use Inverse of Sqrt"),
	"exp":      formula("Exp", expr.Of(expr.Exp, a)),
	"expm1":    formula("Expm1", expr.Of(expr.Expm1, a)),
	"ln":       formula("Log", expr.Of(expr.Log, a)),
	"log2":     formula("Log2", expr.Of(expr.Mul, expr.Of(expr.Log, a), expr.Number(math.Log2E))).forwardOnly("use Log, times a constant"),
	"log1p":    formula("Log1p", expr.Of(expr.Log1p, a)),
	"sin":      formula("Sin", expr.Of(expr.Sin, a)),
	"cos":      formula("Cos", expr.Of(expr.Cos, a)),
	"tanh":     formula("Tanh", expr.Of(expr.Tanh, a)),
	"sigmoid":  formula("Sigmoid", expr.Of(expr.Sigmoid, a)),
	"softplus": formula("Softplus", expr.Softplus(a)),

	"sumOp":         ruled("Sum", func(n stockNode) lower.Rule { return lower.Reduction(false, n.ints("along")) }),
	"maxOp":         ruled("Max", func(n stockNode) lower.Rule { return lower.Reduction(true, n.ints("along")) }),
	"softmaxOp":     ruled("SoftMax", func(n stockNode) lower.Rule { return lower.SoftMax(n.softMax()) }),
	"softmaxDiffOp": ruled("SoftMax", func(n stockNode) lower.Rule { return lower.SoftMaxGradient(n.softMax()) }),

	"A × B":   ruled("Mul", stockNode.product),
	"A ××× B": ruled("BatchedMatMul", stockNode.product),
	"A × b":   ruled("Mul", func(n stockNode) lower.Rule { return lower.VectorProduct(n.flag("transA"), false) }),
	"a ⋅ b":   ruled("Mul", func(stockNode) lower.Rule { return lower.VectorProduct(false, false) }),
	"a ⊗ b":   ruled("OuterProd", func(stockNode) lower.Rule { return lower.VectorProduct(false, true) }).forwardOnly("use Mul of a column and a row"),

	"sizeOp":      ruled("SizeOf", func(n stockNode) lower.Rule { return lower.SizeOf(n.integer("axis")) }),
	"reshapeOp":   ruled("Reshape", func(stockNode) lower.Rule { return lower.Reshape }),
	"repeatOp":    ruled("Broadcast", func(n stockNode) lower.Rule { return lower.Repeat(n.integer("along")) }),
	"transposeOp": ruled("Transpose", func(n stockNode) lower.Rule { return lower.Transpose(n.ints("pattern")) }),
	"sliceIncrOp": ruled("Slice", func(n stockNode) lower.Rule { return lower.SliceGradient(n.slice()) }),
	"sliceOp":     {name: "Slice", rule: stockNode.checkedSlice},
	"concatOp":    {name: "Concat", rule: stockNode.checkedConcat},

	"dropoutOp":           {name: "Dropout", instead: "use autograd.Dropout"},
	"byIndicesOp":         {name: "ByIndices", instead: "use nn.Embedding or autograd.Embed"},
	"minBetween":          {name: "MinBetween", instead: "use autograd.Map2 with Expr.Min"},
	"maxBetween":          {name: "MaxBetween", instead: "use autograd.Map2 with Expr.Max"},
	"tensordotOp":         {name: "Tensordot", instead: "use Reshape and Mul"},
	"diagFlatOp":          {name: "DiagFlat", instead: "multiply by a constant identity matrix"},
	"atOp":                {name: "At", instead: "use Slice"},
	"letOp":               {name: "Set", instead: "call gorgonia.Let between runs"},
	"dtConvOp":            {name: "ConvType", instead: "convert the input on the host, and give a comparison retSame"},
	"randomOp":            {name: "GaussianRandomNode, UniformRandomNode or BinomialRandomNode", instead: "draw the numbers on the host, as an input"},
	"globalAveragePoolOp": {name: "GlobalAveragePool2D", instead: "use Mean"},
	"GroupNormOp":         {name: "GroupNorm", instead: "use Reshape and nn.Norm"},
	"BatchNormOp":         {name: "BatchNorm", instead: "use nn.Norm"},
	"im2colOp":            {name: "Conv2d, Conv1d or Im2Col"},
	"maxPoolOp":           {name: "MaxPool2D"},
	"avgPoolOp":           {name: "AveragePool2D"},
	"upsampleOp":          {name: "Upsample2D"},
	"sparsemaxOp":         {name: "Sparsemax"},
}

// keyOf returns a stock op's type, or for the types that hold many ops, its symbol. It is
// "" for an op from outside Gorgonia.
func keyOf(op gorgonia.Op) string {
	value := reflect.Indirect(reflect.ValueOf(op))
	if op == nil || value.Type().PkgPath() != reflect.TypeFor[gorgonia.Node]().PkgPath() {
		return ""
	}
	switch name := value.Type().Name(); name {
	case "elemBinOp", "elemUnaryOp":
		return strings.Fields(op.String())[0]
	case "linAlgBinOp":
		return strings.ReplaceAll(op.String(), "ᵀ", "")
	default:
		return name
	}
}

// IsAdd recognises gorgonia.Add.
func IsAdd(node *gorgonia.Node) bool { return keyOf(node.Op()) == "+" }

// NameOf returns a stock op's name, as its user typed it.
func NameOf(node *gorgonia.Node) string {
	if e, known := stock[keyOf(node.Op())]; known {
		return "gorgonia." + e.name
	}
	return fmt.Sprintf("the op %q (%T)", node.Op().String(), node.Op())
}

// ruleOf returns a stock node's lowering, or why it has none.
func ruleOf(node *gorgonia.Node) (lower.Rule, error) {
	key := keyOf(node.Op())
	switch e := stock[key]; {
	case e.rule == nil && e.instead != "":
		return nil, fmt.Errorf("it cannot run on device values: %s, or run the graph on the stock TapeMachine", e.instead)
	case e.rule == nil:
		return nil, errors.New("it cannot run on device values: write it with the ops that can, or with autograd.Map if it is " +
			"elementwise, or run the graph on the stock TapeMachine")
	case e.wrongGradient && node.Deriv() != nil:
		return nil, fmt.Errorf("Gorgonia's gradient of it is wrong: %s", e.instead) //nolint:staticcheck // a name
	default:
		if err := checkDtypes(node, key == "reshapeOp" || key == "sizeOp"); err != nil {
			return nil, err
		}
		return e.rule(asStock(node))
	}
}

func checkDtypes(node *gorgonia.Node, takesIntegers bool) error {
	for _, child := range Children(node) {
		if dtype := child.Dtype(); dtype != tensor.Float32 && dtype != BF16 && dtype != tensor.Bool && (!takesIntegers || !IsInteger(dtype)) {
			return fmt.Errorf("its input is %v, but must be float32: integers can only be reshaped, and given to our ops", dtype)
		}
	}
	return nil
}

func (n stockNode) integer(field string) int { return int(n.op.FieldByName(field).Int()) }
func (n stockNode) flag(field string) bool   { return n.op.FieldByName(field).Bool() }

func (n stockNode) ints(field string) (values []int) {
	for _, value := range n.op.FieldByName(field).Seq2() {
		values = append(values, int(value.Int()))
	}
	return values
}

func (n stockNode) product() lower.Rule { return lower.Product(n.flag("transA"), n.flag("transB")) }

// softMax follows Gorgonia, whose default axis for a column is down it.
func (n stockNode) softMax() (axis int, logarithm bool) {
	switch axis = n.integer("axis"); {
	case axis == -1 && n.Shape().IsColVec():
		axis = 0
	case axis < 0:
		axis += n.Dims()
	}
	return axis, n.flag("isLog")
}
