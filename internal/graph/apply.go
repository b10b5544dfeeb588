package graph

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/hidden"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/internal/weights"
)

// Placement is where the stock tape finds an op's output.
type Placement uint8

// The placements.
const (
	LikeInputs Placement = iota
	OnDevice
	OnHost
)

// Tape runs one op for the stock TapeMachine.
type Tape interface {
	Forward(inputs []gorgonia.Value) (gorgonia.Value, error)
	Backward(grad gorgonia.Value) error
	// Gradient returns an input's from the latest Backward, or nil.
	Gradient(input int) gorgonia.Value
	// Drop forgets what has run.
	Drop()
}

// Application is one use of an op in one graph. Its forward node, its backward
// node, and the nodes that pick each gradient out of that, all share it.
type Application struct {
	Name string
	Op   lower.Op
	// Device is nil if nothing upstream has named one.
	Device    *backend.Device
	Placement Placement
	// Starts is the precision of a result that does not follow the inputs'.
	Starts lower.Precision
	Tape   Tape

	// Inputs and Node, the forward one, are set by Apply.
	Inputs gorgonia.Nodes
	Node   *gorgonia.Node

	namesakes int
	histories *weights.Histories
	// picks has each input's gradient node, once gorgonia.Grad has been here.
	picks gorgonia.Nodes
	seed  *gorgonia.Node
}

// Layer describes the op, as the graph stands now.
func (a *Application) Layer() lower.Layer {
	l := lower.Layer{Op: a.Op, Name: a.Name, Namesakes: a.namesakes, Histories: a.histories, Wanted: make([]bool, len(a.Inputs))}
	// Gorgonia demands a node for every differentiable input, used or not.
	for i, pick := range a.picks {
		l.Wanted[i] = pick != nil && (len(pick.DerivOf()) > 0 || pick.Graph().To(pick.ID()).Len() > 0)
	}
	return l
}

// Wrap names the op in an error.
func (a *Application) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", a.Name, err)
}

// MostElements keeps every count of elements, and of their bits, within an int.
const MostElements = 1 << 48

// ElementCount is TotalSize, which cannot overflow.
func ElementCount(shape tensor.Shape) float64 {
	count := 1.0
	for _, side := range shape {
		count *= float64(side)
	}
	return count
}

// Apply adds a to the graph of its inputs.
func Apply(a *Application, inputs ...*gorgonia.Node) (*gorgonia.Node, error) {
	g, shapes := inputs[0].Graph(), make([]tensor.Shape, len(inputs))
	for i, input := range inputs {
		if shapes[i] = input.Shape(); input.Graph() != g {
			return nil, a.Wrap(errors.New("its inputs are in different graphs"))
		}
		if param := weights.ParamOf(input); param != nil && a.Device == nil {
			a.Device = param.Device
		} else if param != nil && param.Device != a.Device {
			return nil, a.Wrap(fmt.Errorf("parameter %s is on another device than the op's others", param.Name))
		}
	}
	shape, err := a.Op.Shape(shapes...)
	if err == nil && ElementCount(shape) > MostElements {
		err = fmt.Errorf("its result would have shape %v, which is more elements than any device holds", shape)
	}
	known := indexOf(g)
	if err = errors.Join(err, known.checkInputs(inputs)); err != nil {
		return nil, a.Wrap(err)
	}
	a.Inputs, a.namesakes, a.histories = inputs, known.applied[a.Name], new(weights.Histories)
	known.applied[a.Name]++
	if a.Device == nil {
		a.Device = deviceOf(inputs[0])
	}
	output := port{shape, tensor.Float32}
	// Where a user has declared a variable BF16, nodes must match it to be added to it.
	if starts := a.Starts; len(shape) > 0 && (starts == lower.BF16 && known.declaresBF16 || starts == lower.Weak && inputs[0].Dtype() == BF16) {
		output.dtype = BF16
	}
	a.Node, err = addNode(&forwardOp{base{Application: a, output: output}}, a.Name, inputs...)
	return a.Node, a.Wrap(err)
}

// deviceOf returns the device that a node's value comes from, or nil.
func deviceOf(node *gorgonia.Node) *backend.Device {
	if param := weights.ParamOf(node); param != nil {
		return param.Device
	}
	if op, ok := node.Op().(*forwardOp); ok && op.Placement != OnHost {
		return op.Device
	}
	if device, ok := hidden.Of[*backend.Device](node.Value()); ok {
		return device
	}
	if IsAdd(node) {
		for _, child := range slices.Backward(Children(node)) {
			if device := deviceOf(child); device != nil {
				return device
			}
		}
	}
	return nil
}

// CheckReaders refuses the stock ops that the tape would give a node's device value:
// some of them panic, on the tape's own goroutine.
func CheckReaders(node *gorgonia.Node) error {
	seen, pending := map[*gorgonia.Node]bool{}, gorgonia.Nodes{node}
	for ; len(pending) > 0; pending = pending[1:] {
		for to := node.Graph().To(pending[0].ID()); to.Next(); {
			reader := to.Node().(*gorgonia.Node)
			if _, ours := reader.Op().(labelled); ours || seen[reader] {
				continue
			}
			if !IsAdd(reader) {
				return fmt.Errorf("the stock op %q cannot read its result, which stays on the device: pass that through ToHost", reader.Op().String())
			}
			seen[reader], pending = true, append(pending, reader)
		}
	}
	return nil
}
