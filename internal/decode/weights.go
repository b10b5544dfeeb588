package decode

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// Plain puts a matrix on the device, in FP32 or BF16. Like Cast, it leaves any error in the scope.
func (n *Network) Plain(values []float32, format quant.Format, cols int) backend.Packed {
	t := n.Scope.Place(backend.NewTensor(format, len(values)/cols, cols), backend.ForWeights)
	if n.Scope.Err() == nil {
		n.Scope.Fail(backend.WriteFloats(n.Scope.Heap, t, values))
	}
	return backend.Plain(t)
}

// Cast puts a parameter on the device, with the bits that a layer of that name and recipe would multiply now.
func (n *Network) Cast(p *weights.Param, layer string, recipe quant.Recipe) backend.Packed {
	if err := recipe.Validate(); err != nil {
		n.Scope.Fail(fmt.Errorf("%s: %w", layer, err))
	}
	if n.Scope.Err() != nil {
		return backend.Packed{}
	}
	values, err := p.Read()
	if n.Scope.Fail(err); recipe.Forward.B == (quant.Operand{}) {
		return n.Plain(values, quant.FP32, p.Shape[1])
	}
	scope := program.NewScope(n.Scope.Heap)
	defer scope.Close()
	master := scope.Place(backend.NewTensor(quant.FP32, p.Shape[0], p.Shape[1]), backend.ForWeights)
	if n.Scope.Fail(scope.Err()); n.Scope.Err() != nil {
		return backend.Packed{}
	}
	r, control := lower.NewRecorder(scope, lower.Settings{}), backend.Control{Draw: p.Draw}
	r.Site = layer
	cast := n.Scope.PlacePacked(lower.Linear{Recipe: recipe}.CastWeight(r, master, &p.Histories), backend.ForCopies)
	n.Scope.Fail(scope.Err())
	if n.Scope.Fail(backend.WriteFloats(scope.Heap, master, values)); n.Scope.Err() == nil {
		n.Scope.Fail(program.RunOnce(scope.Heap, r.Builder, &control))
	}
	if control.NonFinite != 0 {
		n.Scope.Fail(fmt.Errorf("parameter %s holds NaN or Inf: check the model's weights", p.Name))
	}
	return cast
}
