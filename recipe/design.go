package recipe

import "github.com/octocoral-ml/octocoral/quant"

// role is one of a linear layer's three tensors.
type role int

const (
	input role = iota
	weight
	gradient
)

var roleNames = [...]string{input: "input", weight: "weight", gradient: "gradient"}

// design is a recipe as its authors state it: a spec for each tensor, not for
// each operand. Keys edit a design, so the two uses of a tensor stay in step.
type design struct {
	// specs quantize each role, with the blocks' columns along the contracted axis.
	specs [3]quant.Spec
	// carriers, if set, hold the input and the weight, whose specs are then simulated.
	carriers [2]quant.Spec
	// fast is the accumulation of fprop, dgrad and wgrad.
	fast      [3]bool
	estimator quant.Estimator
	// keepForward reuses the forward's X and W even though their blocks then run
	// across the contracted axis.
	keepForward bool
	// hadamard says which products rotate both operands, and randomSigns how the backward ones do.
	hadamard    [3]bool
	randomSigns bool
	// requantize has the backward pass cast the forward's X and W, not the unquantized ones.
	requantize bool
	// backward, if set, casts the unquantized X and W again for the backward pass.
	backward   quant.Spec
	reduceAmax bool
	// head gives a large output head this recipe too.
	head bool
	// sensitive, if set, is the recipe whose fprop the sensitive layers take.
	sensitive *quant.Recipe
	// pull is quant.Recipe's, from pullStart on.
	pull      float32
	pullStart moment
}

func (d *design) stage() stage {
	return stage{recipe: d.recipe(), castsHead: d.head, sensitive: d.sensitive, pull: d.pull, pullStart: d.pullStart}
}

func (d *design) recipe() quant.Recipe {
	return quant.Recipe{
		Forward:    quant.GEMM{A: d.first(input), B: d.first(weight), FastAccumulation: d.fast[0]},
		InputGrad:  quant.GEMM{A: d.first(gradient), B: d.second(weight), FastAccumulation: d.fast[1]},
		WeightGrad: quant.GEMM{A: d.second(gradient), B: d.second(input), FastAccumulation: d.fast[2]},
		Estimator:  d.estimator,
		ReduceAmax: d.reduceAmax,
	}
}

// productsOf has the two products that take each tensor, in order.
var productsOf = [...][2]int{input: {fprop, wgrad}, weight: {fprop, dgrad}, gradient: {dgrad, wgrad}}

// inProduct gives a spec that product's transform.
func (d *design) inProduct(spec quant.Spec, product int) quant.Spec {
	spec.Hadamard = d.hadamard[product]
	spec.RandomSigns = spec.Hadamard && d.randomSigns && product != fprop
	return spec
}

// casts returns the specs that a tensor passes through, in order.
func (d *design) casts(r role) []*quant.Spec {
	if r != gradient && d.carriers[r] != (quant.Spec{}) {
		return []*quant.Spec{&d.specs[r], &d.carriers[r]}
	}
	return []*quant.Spec{&d.specs[r]}
}

// first returns a tensor's operand in the first product that takes it.
func (d *design) first(r role) quant.Operand {
	if casts := d.casts(r); len(casts) == 2 {
		return quant.Operand{Simulate: *casts[0], Spec: *casts[1]}
	}
	return quant.Operand{Spec: d.inProduct(d.specs[r], productsOf[r][0])}
}

// second returns its operand in the other product, which contracts its other axis.
func (d *design) second(r role) quant.Operand {
	spec, products := d.specs[r], productsOf[r]
	switch {
	case d.backward != quant.Spec{} && r != gradient:
		return quant.Operand{Spec: d.backward}
	case d.keepForward && r != gradient:
		return quant.Operand{Reuse: true}
	case spec.Scale == quant.ScaleQuantile:
		return quant.Operand{Spec: quant.Spec{Format: spec.Format}}
	case spec.Block.Rows == spec.Block.Cols && !d.hadamard[products[0]] && !d.hadamard[products[1]]:
		return quant.Operand{Reuse: true}
	}
	spec.Outliers = quant.Outliers{}
	return quant.Operand{Spec: d.inProduct(spec, products[1]), Requantize: d.requantize && r != gradient}
}
