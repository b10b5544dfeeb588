package autograd

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/graph"
	"github.com/octocoral-ml/octocoral/internal/host"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/internal/step"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// Freeze is [FreezeModel] for one input and one output.
func Freeze(x, y *gorgonia.Node) (*Frozen, error) {
	return FreezeModel(gorgonia.Nodes{x}, gorgonia.Nodes{y})
}

// FreezeModel returns the forward pass from the inputs to the outputs, for any number of
// rows. It takes any graph that [NewVM] does, and runs on the device of its parameters.
//
// It casts the weights, and copies the delayed scales and the values of all other variables,
// as they are now: the parameters can go on training, or be dropped. Dropout drops nothing.
func FreezeModel(inputs, outputs gorgonia.Nodes) (*Frozen, error) {
	f, err := freeze(inputs, outputs)
	if err != nil {
		return nil, fmt.Errorf("autograd: freeze: %w", err)
	}
	return f, nil
}

func checkEnds(inputs, outputs gorgonia.Nodes) error {
	if len(inputs) == 0 || len(outputs) == 0 {
		return errors.New("give at least one input and one output")
	}
	for i, x := range inputs {
		switch err := checkNode("input", x); {
		case err != nil:
			return err
		case x.Dtype() != tensor.Float32 && !graph.IsInteger(x.Dtype()) || slices.Contains(outputs, x):
			return errors.New("the input must be float32, int32 or int, and another node than the output")
		case slices.Contains(inputs[:i], x):
			return fmt.Errorf("input %s is given twice", x.Name())
		}
	}
	for _, y := range outputs {
		if err := checkNode("output", y); err != nil {
			return err
		} else if y.Graph() != outputs[0].Graph() {
			return errors.New("the outputs are in different graphs")
		}
	}
	return nil
}

func freeze(inputs, outputs gorgonia.Nodes) (*Frozen, error) {
	if err := checkEnds(inputs, outputs); err != nil {
		return nil, err
	}
	r, err := graph.ReadBetween(inputs, outputs)
	if err != nil {
		return nil, err
	}
	f := &Frozen{turn: make(chan struct{}, 1), graph: r.Graph, fixed: map[int]gorgonia.Value{}, byRow: len(inputs) == 1 && len(outputs) == 1}
	formats := map[int]quant.Format{}
	for _, x := range inputs {
		at, read := r.Places[x]
		if !read {
			return nil, fmt.Errorf("the output is not computed from the input %s", x.Name())
		}
		f.inputs = append(f.inputs, at)
		formats[at], _ = graph.FormatOf(x.Dtype())
	}
	for _, y := range outputs {
		f.outputs = append(f.outputs, r.Places[y])
	}
	f.model = step.NewFrozen(orDefault(r.Device), r.Graph, formats)
	for at := 0; at < len(r.Nodes) && err == nil; at++ {
		if n := &r.Nodes[at]; n.Kind != lower.Given {
			f.byRow = f.byRow && worksByRow(n)
			err = copyHistories(n, r.Sources)
		} else if !slices.Contains(f.inputs, at) {
			f.byRow = f.byRow && weights.ParamOf(r.Sources[at]) != nil
			err = f.takeValue(at, r.Sources[at], formats)
		}
	}
	if err == nil {
		err = f.model.Cast()
	}
	if err != nil {
		return nil, errors.Join(err, f.model.Close())
	}
	return f, nil
}

// worksByRow reports whether a node maps rows to rows, whatever the axes that they lie along.
func worksByRow(n *lower.Node) bool {
	switch n.Layer.Op.(type) {
	case lower.Linear, *lower.Norm, lower.Dropout:
		return true
	case lower.Map:
		return len(n.Inputs) == 1
	default:
		return false
	}
}

// copyHistories gives a linear layer its own copy of its delayed scales.
func copyHistories(n *lower.Node, sources gorgonia.Nodes) error {
	from := n.Layer.Histories
	n.Layer.Histories = new(weights.Histories)
	if _, linear := n.Layer.Op.(lower.Linear); !linear {
		return nil
	} else if weight := weights.ParamOf(sources[n.Inputs[1]]); weight != nil {
		from = &weight.Histories
	}
	return n.Layer.Histories.CopyFrom(from)
}

// takeValue copies a parameter, a constant or a variable that is no input.
func (f *Frozen) takeValue(at int, node *gorgonia.Node, formats map[int]quant.Format) (err error) {
	var values []float32
	name, draw := node.Name(), uint32(0)
	switch param := weights.ParamOf(node); {
	case param != nil:
		name, draw = param.Name, param.Draw
		values, err = param.Read()
	case node.Value() == nil:
		return fmt.Errorf("variable %s has no value: give it one, or make it an input", name)
	case graph.IsInteger(node.Dtype()):
		formats[at], _ = graph.FormatOf(node.Dtype())
		f.fixed[at], err = gorgonia.CloneValue(node.Value())
		return err
	default:
		values, err = host.Elements[float32](node.Value())
	}
	if err == nil {
		err = f.model.Add(at, name, values, draw)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", cmp.Or(f.graph.Nodes[at].Name, name), err)
	}
	return nil
}
