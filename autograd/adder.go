package autograd

import (
	"cmp"
	"errors"
	"maps"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/internal/graph"
	"github.com/octocoral-ml/octocoral/internal/lower"
)

// adder is how the stock tape's Add reaches two Values.
type adder struct{ tensor.Engine }

// AllocAccessible is false: the memory is the device's.
func (adder) AllocAccessible() bool { return false }

// Add ignores the tape's hints to overwrite an operand, which an op may have saved.
func (adder) Add(a, b tensor.Tensor, _ ...tensor.FuncOpt) (tensor.Tensor, error) {
	left, leftOK := a.(*Value)
	right, rightOK := b.(*Value)
	if !leftOK || !rightOK {
		return nil, errMixedAdd
	}
	// The addition goes with the operand that an op made: an uploaded one outlives its graphs.
	holder, operands := left, [2]*Value{left, right}
	if left.tape == nil {
		holder = right
	}
	if holder.sums[operands] == nil {
		maps.DeleteFunc(holder.sums, func(pair [2]*Value, _ *tapeOp) bool { return cmp.Or(pair[0].check(), pair[1].check()) != nil })
		if holder.sums == nil {
			holder.sums = map[[2]*Value]*tapeOp{}
		}
		sum := lower.Map{Formula: expr.Of(expr.Add, expr.In(0), expr.In(1))}
		holder.sums[operands] = &tapeOp{Application: &graph.Application{Name: "add", Op: sum, Device: left.device, Placement: graph.OnDevice}}
	}
	sum, err := holder.sums[operands].Forward([]gorgonia.Value{left, right})
	if err != nil {
		return nil, err
	}
	if value, ok := sum.(*Value); ok {
		return value, nil
	}
	return tensor.New(tensor.FromScalar(sum.Data())), nil
}

// AddScalar is not supported.
func (adder) AddScalar(tensor.Tensor, any, bool, ...tensor.FuncOpt) (tensor.Tensor, error) {
	return nil, errMixedAdd
}

var errMixedAdd = errors.New("autograd: cannot add a host value to a device value: pass one through ToDevice or ToHost")
