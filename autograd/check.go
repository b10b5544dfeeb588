package autograd

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/graph"
	"github.com/octocoral-ml/octocoral/quant"
)

// inputList gathers an op's inputs, some of which are optional.
type inputList []*gorgonia.Node

// add appends node and returns its index, or 0 if node is nil.
func (l *inputList) add(node *gorgonia.Node) int {
	if node == nil {
		return 0
	}
	*l = append(*l, node)
	return len(*l) - 1
}

// apply adds an op to the graph of its inputs, unless their checks have failed.
func apply(a *graph.Application, checks error, inputs ...*gorgonia.Node) (*gorgonia.Node, error) {
	if checks != nil {
		return nil, a.Wrap(checks)
	}
	a.Tape = &tapeOp{Application: a}
	return graph.Apply(a, inputs...)
}

func checkNode(role string, node *gorgonia.Node) error {
	switch {
	case node == nil:
		return fmt.Errorf("the %s is nil", role)
	case node.Graph() == nil:
		return fmt.Errorf("the %s is in no graph: add a constant with ExprGraph.AddNode", role)
	case len(node.Shape()) == 0 && !node.IsScalar():
		return fmt.Errorf("the %s has no shape: give it one with gorgonia.WithShape", role)
	case graph.ElementCount(node.Shape()) > graph.MostElements:
		return fmt.Errorf("the %s has shape %v, which is more elements than any device holds", role, node.Shape())
	case slices.ContainsFunc(node.Shape(), func(side int) bool { return side < 1 }):
		return fmt.Errorf("the %s has the empty shape %v", role, node.Shape())
	}
	return nil
}

func checkTensor(role string, node *gorgonia.Node) error {
	if err := checkNode(role, node); err != nil || len(node.Shape()) > 0 {
		return err
	}
	return fmt.Errorf("the %s has no shape: give it one with gorgonia.WithShape", role)
}

func checkActivations(inputs ...*gorgonia.Node) error {
	if len(inputs) == 0 {
		return errors.New("it has no inputs")
	}
	for _, x := range inputs {
		if err := checkTensor("input", x); err != nil {
			return err
		} else if x.Dtype() != tensor.Float32 && x.Dtype() != graph.BF16 {
			return fmt.Errorf("the input is %v, but must be float32, or BF16 from another of these ops", x.Dtype())
		}
	}
	return nil
}

func checkIDs(role string, ids *gorgonia.Node) error {
	if err := checkTensor(role, ids); err != nil {
		return err
	}
	if !graph.IsInteger(ids.Dtype()) {
		return fmt.Errorf("the %s is %v, but must be int32 or int", role, ids.Dtype())
	}
	return nil
}

func checkMatrix(role string, node *gorgonia.Node) error {
	if err := checkTensor(role, node); err != nil {
		return err
	}
	if node.Dtype() != tensor.Float32 || len(node.Shape()) != 2 {
		return fmt.Errorf("the %s is %v %v, but must be a float32 matrix", role, node.Dtype(), node.Shape())
	}
	return nil
}

// checkVector accepts nil, for an optional input that is absent. Its length is the op's to check.
func checkVector(role string, node *gorgonia.Node) error {
	if node != nil && node.Dtype() != tensor.Float32 {
		return fmt.Errorf("%s is %v %v, but must be float32", role, node.Dtype(), node.Shape())
	}
	return nil
}

func checkFormat(format quant.Format) error {
	if format != quant.FP32 && format != quant.BF16 {
		return errors.New("activations must be FP32 or BF16")
	}
	return nil
}
