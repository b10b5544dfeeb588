package graph

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"hash/fnv"
	"slices"

	"github.com/chewxy/hm"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// port is the type of a node.
type port struct {
	shape tensor.Shape
	dtype tensor.Dtype
}

func (p port) hmType() hm.Type {
	if len(p.shape) == 0 {
		return p.dtype
	}
	return gorgonia.TensorType{Dims: len(p.shape), Of: p.dtype}
}

// NewVariable adds a float32 variable that Gorgonia merges with no other: it merges those of
// one name, and its tape those of one hash.
func NewVariable(g *gorgonia.ExprGraph, name string, shape tensor.Shape) *gorgonia.Node {
	options := []gorgonia.NodeConsOpt{gorgonia.WithName(uniqueLabel(g, name, port{shape, tensor.Float32}, nil))}
	if len(shape) == 0 {
		return gorgonia.NewScalar(g, tensor.Float32, options...)
	}
	return gorgonia.NewTensor(g, tensor.Float32, len(shape), append(options, gorgonia.WithShape(shape.Clone()...))...)
}

func addNode(op labelled, name string, inputs ...*gorgonia.Node) (*gorgonia.Node, error) {
	b := op.shared()
	b.arity = len(inputs)
	b.label = uniqueLabel(inputs[0].Graph(), name, b.output, inputs)
	expectNode(inputs[0].Graph())
	return gorgonia.ApplyOp(op, inputs...)
}

// uniqueLabel returns a label under which a new node's 32-bit hash is unlike any
// in g. The tape takes nodes of one hash to be one node, and says nothing.
func uniqueLabel(g *gorgonia.ExprGraph, name string, output port, inputs []*gorgonia.Node) string {
	taken := indexOf(g).hashes
	for salt := len(g.AllNodes()); ; salt++ {
		if label := fmt.Sprintf("%s#%d", name, salt); !taken[nodeHash(label, output, inputs)] {
			return label
		}
	}
}

// nodeHash predicts Node.Hashcode: a node cannot be taken out of a graph again.
func nodeHash(label string, output port, inputs []*gorgonia.Node) uint32 {
	bytes := append(fmt.Appendf(nil, "%v%v%s", output.hmType(), output.shape, label), byte(len(inputs)))
	for _, input := range inputs {
		bytes = binary.LittleEndian.AppendUint32(bytes, input.Hashcode())
	}
	return hashOf(bytes)
}

func hashOf(bytes []byte) uint32 {
	h := fnv.New32a()
	h.Write(bytes)
	return h.Sum32()
}

type labelled interface {
	gorgonia.Op
	shared() *base
}

// base is the part of gorgonia.SDOp that all three kinds of node have in common.
type base struct {
	*Application
	label  string
	arity  int
	output port
}

func (b *base) shared() *base { return b }
func (b *base) Arity() int    { return b.arity }

// Type is built anew each time, because Gorgonia recycles what it is given.
func (b *base) Type() hm.Type {
	types := make([]hm.Type, b.arity, b.arity+1)
	for i := range types {
		types[i] = hm.TypeVariable('p' + rune(i))
	}
	return hm.NewFnType(append(types, b.output.hmType())...)
}

func (b *base) InferShape(...gorgonia.DimSizer) (tensor.Shape, error) {
	return b.output.shape.Clone(), nil
}

// With these three answers the tape calls only Do, and allocates nothing for us.
func (*base) ReturnsPtr() bool     { return false }
func (*base) CallsExtern() bool    { return false }
func (*base) OverwritesInput() int { return -1 }

func (b *base) WriteHash(h hash.Hash) { h.Write([]byte(b.label)) }
func (b *base) Hashcode() uint32      { return hashOf([]byte(b.label)) }
func (b *base) String() string        { return b.label }

func (*base) DiffWRT(inputs int) []bool { return make([]bool, inputs) }

func (b *base) SymDiff(gorgonia.Nodes, *gorgonia.Node, *gorgonia.Node) (gorgonia.Nodes, error) {
	return nil, b.Wrap(errors.New("second derivatives are not supported"))
}

type forwardOp struct{ base }

func (op *forwardOp) Do(inputs ...gorgonia.Value) (gorgonia.Value, error) {
	return op.Tape.Forward(inputs)
}

// DoDiff is how a LispMachine differentiates. Without it, that machine would pass
// over the op, and leave zeros in every gradient before it.
func (op *forwardOp) DoDiff(gorgonia.ExecutionContext, gorgonia.Nodes, *gorgonia.Node) error {
	return op.Wrap(errors.New("a LispMachine cannot differentiate it: call gorgonia.Grad, and use a TapeMachine or autograd.NewVM; " +
		"for the forward pass alone, give it gorgonia.ExecuteFwdOnly"))
}

func (op *forwardOp) DiffWRT(int) []bool {
	differentiable := make([]bool, len(op.Inputs))
	for i, input := range op.Inputs {
		differentiable[i] = !IsInteger(input.Dtype())
	}
	return differentiable
}

// SymDiff adds one node that computes every gradient, and one to pick out each.
// The forward output is an input only so that it runs first.
func (op *forwardOp) SymDiff(_ gorgonia.Nodes, output, grad *gorgonia.Node) (gorgonia.Nodes, error) {
	if op.picks != nil {
		return nil, op.Wrap(errors.New("it was already differentiated: call gorgonia.Grad once, with every node"))
	}
	if grad.Dtype() != tensor.Float32 && grad.Dtype() != BF16 || !grad.Shape().Eq(output.Shape()) {
		return nil, op.Wrap(fmt.Errorf("its output is %v %v, but the gradient given for it is %v %v", output.Dtype(), output.Shape(), grad.Dtype(), grad.Shape()))
	}
	op.Tape.Drop() // what ran so far saved nothing for backward
	all, err := addNode(&backwardOp{base{Application: op.Application, output: port{dtype: tensor.Float32}}}, op.Name+".backward", output, grad)
	if err != nil {
		return nil, op.Wrap(err)
	}
	op.seed, op.picks = grad, make(gorgonia.Nodes, len(op.Inputs))
	for i, input := range op.Inputs {
		if IsInteger(input.Dtype()) {
			continue
		}
		if op.picks[i], err = addNode(&pickOp{base{Application: op.Application, output: port{input.Shape(), input.Dtype()}}, i}, op.Name+".gradient", all); err != nil {
			return nil, op.Wrap(err)
		}
	}
	return slices.Clone(op.picks), nil
}

type backwardOp struct{ base }

func (op *backwardOp) Do(inputs ...gorgonia.Value) (gorgonia.Value, error) {
	return gorgonia.NewF32(0), op.Tape.Backward(inputs[1])
}

type pickOp struct {
	base
	input int
}

func (op *pickOp) Do(...gorgonia.Value) (gorgonia.Value, error) {
	if grad := op.Tape.Gradient(op.input); grad != nil {
		return grad, nil
	}
	return gorgonia.NewF32(0), nil // nothing reads it
}
