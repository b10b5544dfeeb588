package graph

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/internal/weights"
)

// Reading is a lower.Graph, beside the nodes that it was read from.
type Reading struct {
	*lower.Graph
	// Sources has the node for each of the Graph's, and Places the way back.
	Sources gorgonia.Nodes
	Places  map[*gorgonia.Node]int
	// Device is that of the ops and the parameters, or nil if none names one.
	Device *backend.Device
	// Reads has the destinations of gorgonia.Read.
	Reads map[*gorgonia.Value]*gorgonia.Node
	// Stock says that some stock op other than Add takes part.
	Stock bool
}

// Read takes in all of g that a result depends on. Results are the nodes to keep, the ends of
// the forward pass, its scalars, what gorgonia.Read reads, and the variables' gradients. The
// rest is what gorgonia.Grad made and nobody asked for, such as an exponent's gradient.
func Read(g *gorgonia.ExprGraph, keep, boundaries gorgonia.Nodes) (*Reading, error) {
	if g == nil {
		return nil, errors.New("the graph is nil")
	} else if err := CheckVariables(g); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(slices.Concat(keep, boundaries), func(node *gorgonia.Node) bool { return node == nil || node.Graph() != g }) {
		return nil, errors.New("a node to keep, or to recompute from, is not in the graph")
	}
	inBackward, readForward, readBackward := map[*gorgonia.Node]bool{}, map[*gorgonia.Node]bool{}, map[*gorgonia.Node]bool{}
	reads, roots := map[*gorgonia.Value]*gorgonia.Node{}, slices.Clone(keep)
	for _, node := range slices.Backward(g.AllNodes()) {
		children := Children(node)
		if into := destination(node); into != nil {
			reads[into], roots = children[0], append(roots, children[0])
			continue
		}
		inBackward[node] = isGradient(node) || node.Deriv() == nil && readBackward[node] && !readForward[node]
		for _, child := range children {
			readBackward[child], readForward[child] = readBackward[child] || inBackward[node], readForward[child] || !inBackward[node]
		}
		result := len(children) > 0 && !inBackward[node] && (node.IsScalar() || !readForward[node] && len(node.DerivOf()) == 0)
		if result || slices.ContainsFunc(node.DerivOf(), (*gorgonia.Node).IsVar) {
			roots = append(roots, node)
		}
	}
	r, err := read(g, roots, nil, inBackward)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(r.Nodes, func(n lower.Node) bool { return len(n.Inputs) > 0 }) {
		return nil, errors.New("the graph has no ops")
	}
	r.Reads, r.Trains = reads, Trains(g)
	for at, node := range r.Sources {
		if deriv, live := r.Places[node.Deriv()]; live && node.IsVar() {
			r.Nodes[deriv].GradientOf = append(r.Nodes[deriv].GradientOf, at)
		}
	}
	for _, node := range boundaries {
		if at, ok := r.Places[node]; ok {
			r.Nodes[at].Boundary = true
		}
	}
	return r, nil
}

// ReadBetween takes in the forward pass from some nodes, which it treats as given, to others.
func ReadBetween(inputs, outputs gorgonia.Nodes) (*Reading, error) {
	if err := CheckVariables(outputs[0].Graph()); err != nil {
		return nil, err
	}
	r, err := read(outputs[0].Graph(), outputs, inputs, nil)
	for i := 0; err == nil && i < len(r.Nodes); i++ {
		if n := &r.Nodes[i]; n.Kind == lower.Backward {
			return nil, errors.New("an output is a gradient")
		} else if n.Kind == lower.Forward {
			clear(n.Layer.Wanted)
		}
	}
	return r, err
}

// read takes in the roots and what they depend on, as far as the given nodes.
func read(g *gorgonia.ExprGraph, roots, given gorgonia.Nodes, inBackward map[*gorgonia.Node]bool) (*Reading, error) {
	live, isGiven := map[*gorgonia.Node]bool{}, map[*gorgonia.Node]bool{}
	for _, node := range given {
		isGiven[node] = true
	}
	for pending := slices.Clone(roots); len(pending) > 0; {
		node := pending[len(pending)-1]
		if pending = pending[:len(pending)-1]; !live[node] && !isGiven[node] {
			pending = append(pending, Children(node)...)
		}
		live[node] = true
	}
	r := &Reading{Graph: new(lower.Graph), Places: map[*gorgonia.Node]int{}}
	for _, node := range g.AllNodes() {
		if !live[node] {
			continue
		}
		if err := r.add(node, isGiven[node] || node.IsVar(), inBackward[node]); err != nil {
			return nil, err
		}
	}
	for _, node := range roots {
		r.Nodes[r.Places[node]].Kept = true
	}
	return r, nil
}

func (r *Reading) add(node *gorgonia.Node, leaf, inBackward bool) error {
	n := lower.Node{Shape: node.Shape(), InBackward: inBackward}
	var device *backend.Device
	var err error
	switch op := node.Op().(type) {
	case *forwardOp:
		n.Kind, n.Name, n.Layer, device = lower.Forward, op.Name, op.Layer(), op.Device
		n.Layer.UnitSeed = isOne(op.seed)
	case *backwardOp:
		n.Kind, n.Name = lower.Backward, op.Name
	case *pickOp:
		n.Kind, n.Name, n.Index = lower.Pick, op.Name, op.input
	default:
		if !leaf && len(Children(node)) > 0 || node.Op() != nil && node.Value() == nil {
			n.Kind, n.Name, r.Stock = lower.Stock, NameOf(node), r.Stock || !IsAdd(node)
			n.Rule, err = ruleOf(node)
		} else if scalar, ok := node.Value().(*gorgonia.F32); ok && !leaf {
			n.Kind, n.Rule = lower.Stock, lower.Constant(float32(*scalar))
		}
	}
	if leaf || n.Kind == lower.Given {
		n, device = lower.Node{Name: node.Name(), Shape: node.Shape(), InBackward: inBackward}, nil
		if _, err = FormatOf(node.Dtype()); weights.ParamOf(node) != nil {
			n.Name, device = "parameter "+weights.ParamOf(node).Name, weights.ParamOf(node).Device
		}
	} else {
		r.connect(&n, node)
	}
	if device != nil && r.Device != nil && device != r.Device {
		return fmt.Errorf("%s is on another device than the ops before it: give every layer the same one", n.Name)
	} else if device != nil {
		r.Device = device
	}
	if err != nil {
		return fmt.Errorf("%s: %w", n.Name, err)
	}
	r.Places[node], r.Nodes, r.Sources = len(r.Nodes), append(r.Nodes, n), append(r.Sources, node)
	return nil
}

func (r *Reading) connect(n *lower.Node, node *gorgonia.Node) {
	for _, child := range Children(node) {
		at := r.Places[child]
		if n.Inputs = append(n.Inputs, at); r.Nodes[at].InBackward == n.InBackward && keyOf(node.Op()) != "sizeOp" {
			r.Nodes[at].Readers++
		}
	}
}

// isOne reports whether node is the constant with which gorgonia.Grad starts.
func isOne(node *gorgonia.Node) bool {
	if node == nil || node.IsVar() || len(Children(node)) > 0 {
		return false
	}
	value, ok := node.Value().(*gorgonia.F32)
	return ok && *value == 1
}
