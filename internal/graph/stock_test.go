package graph

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// Gorgonia's op types are private, so this fails when an upgrade renames one.
func TestStockOpsAreKnownByName(t *testing.T) {
	g := gorgonia.NewGraph()
	variable := func(name string, dtype tensor.Dtype, shape ...int) *gorgonia.Node {
		return gorgonia.NewTensor(g, dtype, len(shape), gorgonia.WithShape(shape...), gorgonia.WithName(name), gorgonia.WithInit(gorgonia.Ones()))
	}
	v, x, stack := variable("v", tensor.Float32, 4), variable("x", tensor.Float32, 4, 4), variable("stack", tensor.Float32, 2, 4, 4)
	image, ids := variable("image", tensor.Float32, 1, 2, 4, 4), variable("ids", tensor.Int, 2)
	made := map[string]bool{}
	is := func(name string) func(*gorgonia.Node, error) *gorgonia.Node {
		return func(node *gorgonia.Node, err error) *gorgonia.Node {
			require.NoError(t, err, name)
			assert.Contains(t, NameOf(node), name)
			made[keyOf(node.Op())] = true
			return node
		}
	}
	for name, op := range map[string]func(*gorgonia.Node) (*gorgonia.Node, error){
		"Neg": gorgonia.Neg, "Abs": gorgonia.Abs, "Sign": gorgonia.Sign, "Floor": gorgonia.Floor, "Ceil": gorgonia.Ceil, "Square": gorgonia.Square,
		"Cube": gorgonia.Cube, "Sqrt": gorgonia.Sqrt, "Inverse": gorgonia.Inverse, "InverseSqrt": gorgonia.InverseSqrt, "Exp": gorgonia.Exp,
		"Expm1": gorgonia.Expm1, "Log": gorgonia.Log, "Log2": gorgonia.Log2, "Log1p": gorgonia.Log1p, "Sin": gorgonia.Sin, "Cos": gorgonia.Cos,
		"Tanh": gorgonia.Tanh, "Sigmoid": gorgonia.Sigmoid, "Softplus": gorgonia.Softplus, "DiagFlat": gorgonia.DiagFlat,
	} {
		is(name)(op(x))
	}
	for name, op := range map[string]func(a, b *gorgonia.Node) (*gorgonia.Node, error){
		"Add": gorgonia.Add, "Sub": gorgonia.Sub, "HadamardProd": gorgonia.HadamardProd, "HadamardDiv": gorgonia.HadamardDiv, "Pow": gorgonia.Pow,
		"Mul": gorgonia.Mul, "MinBetween": gorgonia.MinBetween, "MaxBetween": gorgonia.MaxBetween,
	} {
		is(name)(op(x, x))
	}
	for name, op := range map[string]func(a, b *gorgonia.Node, same bool) (*gorgonia.Node, error){
		"Lt": gorgonia.Lt, "Gt": gorgonia.Gt, "Lte": gorgonia.Lte, "Gte": gorgonia.Gte, "Eq": gorgonia.Eq, "Ne": gorgonia.Ne,
	} {
		is(name)(op(x, x, true))
	}
	is("Mul")(gorgonia.Mul(v, x))
	is("Mul")(gorgonia.Mul(v, v))
	is("OuterProd")(gorgonia.OuterProd(v, v))
	is("BatchedMatMul")(gorgonia.BatchedMatMul(stack, stack, true, true))
	is("Max")(gorgonia.Max(x, 0))
	is("SizeOf")(gorgonia.SizeOf(0, x))
	is("Reshape")(gorgonia.Ravel(x))
	is("Transpose")(gorgonia.Transpose(x))
	is("Concat")(gorgonia.Concat(0, x, x))
	loss := is("Sum")(gorgonia.Sum(is("SoftMax")(gorgonia.SoftMax(is("Slice")(gorgonia.Slice(stack, gorgonia.S(1)))))))
	_, err := gorgonia.Grad(loss, stack)
	require.NoError(t, err)
	for _, node := range g.AllNodes() {
		made[keyOf(node.Op())] = true
	}

	is("Dropout")(gorgonia.Dropout(x, 0.5))
	is("ByIndices")(gorgonia.ByIndices(x, ids, 0))
	is("Tensordot")(gorgonia.Tensordot([]int{0}, []int{0}, x, x))
	is("At")(gorgonia.At(x, 0, 0))
	is("Set")(gorgonia.Set(x, x), nil)
	is("ConvType")(gorgonia.ConvType(ids, tensor.Int, tensor.Float32))
	is("GaussianRandomNode")(gorgonia.GaussianRandomNode(g, tensor.Float32, 0, 1, 2), nil)
	is("Sparsemax")(gorgonia.Sparsemax(x))
	is("GlobalAveragePool2D")(gorgonia.GlobalAveragePool2D(image))
	is("Upsample2D")(gorgonia.Upsample2D(image, 2))
	pair := []int{1, 1}
	is("MaxPool2D")(gorgonia.MaxPool2D(image, tensor.Shape{2, 2}, pair, pair))
	is("AveragePool2D")(gorgonia.AveragePool2D(image, tensor.Shape{2, 2}, pair, pair))
	is("Conv2d")(gorgonia.Im2Col(image, tensor.Shape{2, 2}, pair, pair, pair))
	made["BatchNormOp"], made["GroupNormOp"] = keyOf(new(gorgonia.BatchNormOp)) != "", keyOf(new(gorgonia.GroupNormOp)) != ""
	for key := range stock {
		assert.True(t, made[key], "no op is %q", key)
	}
}
