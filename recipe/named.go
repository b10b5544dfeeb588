package recipe

import "github.com/octocoral-ml/octocoral/quant"

var (
	// fastForward is the usual accumulation of FP8 products: gradients need the split one.
	fastForward = [3]bool{true, false, false}
	// paperEstimator is the estimator of arXiv 2501.17116.
	paperEstimator = quant.Estimator{K: 5, Cap: 3}
	// gentleEstimator lowers the loss where the paper's raises it: see docs/accuracy.md.
	gentleEstimator = quant.Estimator{K: 1.25, Cap: 3}
	// lastTenth is where a pull begins. Earlier, it would hold weights that have yet to move.
	lastTenth = moment{share: 0.9}
)

const (
	outlierQuantile = 0.99
	delayedHistory  = 1024
	msampHistory    = 16
)

var designs = catalog[design]{
	{"fp32", design{}},
	{"bf16", design{specs: alike(quant.Spec{Format: quant.BF16})}},
	{"fp8", design{specs: hybrid(quant.History{}), fast: fastForward}},
	{"fp8-delayed", design{specs: hybrid(quant.History{Length: delayedHistory}), fast: fastForward, reduceAmax: true}},
	{"fp8-fast", design{specs: hybrid(quant.History{Length: delayedHistory}), fast: [3]bool{true, true, false}, reduceAmax: true, head: true}},
	{"fp8-tuned", tunedFP8()},
	{"fp8-rowwise", design{specs: alike(e4m3Row), fast: fastForward}},
	{"fp8-blockwise", design{specs: [3]quant.Spec{e4m3Strip, e4m3Tile, e4m3Strip}}},
	{"mxfp8", design{specs: alike(mxfp8), fast: fastForward}},
	{"fp8-quantile", design{specs: [3]quant.Spec{e4m3Quantile, e4m3Quantile, e5m2}, fast: fastForward}},
	{"fp4", vectorFP4(paperEstimator)},
	{"fp4-ste", vectorFP4(quant.Estimator{})},
	{"fp4-tuned", design{specs: [3]quant.Spec{e2m1Fitted, e2m1Fitted, e5m2}, estimator: gentleEstimator, keepForward: true}},
	{"fp4-msamp", msampFP4()},
	{"nvfp4", blockFP4(nvfp4, nvfp4Tile)},
	{"nvfp4-tuned", tunedNVFP4()},
	{"mxfp4", blockFP4(mxfp4, mxfp4)},
}

// Names returns the names that [Named] and [Parse] know.
func Names() []string { return designs.names() }

// Named returns the recipe of that name, in any letter case. What depends on the layer or the step
// needs a [Plan]: the BF16 fprop of fp8-tuned's sensitive layers, and the pull that ends a run of
// nvfp4-tuned.
func Named(name string) (quant.Recipe, error) {
	d, err := designs.find("recipe", name)
	if err != nil {
		return quant.Recipe{}, err
	}
	return d.recipe(), nil
}

func alike(spec quant.Spec) [3]quant.Spec { return [3]quant.Spec{spec, spec, spec} }

// hybrid is per-tensor FP8: precision for values, and range for gradients.
func hybrid(history quant.History) [3]quant.Spec {
	specs := alike(quant.Spec{Format: quant.E4M3, History: history})
	specs[gradient].Format = quant.E5M2
	return specs
}

// vectorFP4 scales X by token and W by output channel.
func vectorFP4(estimator quant.Estimator) design {
	d := design{specs: [3]quant.Spec{e2m1Row, e2m1Row, e5m2}, estimator: estimator, keepForward: true}
	d.specs[input].Outliers = quant.Outliers{Quantile: outlierQuantile, Compensate: true}
	return d
}

// msampFP4 rounds X and W to FP4, and then multiplies them as per-tensor FP8.
func msampFP4() design {
	window := quant.History{Length: msampHistory, WarmUp: true}
	x := quant.Spec{Format: quant.E2M1, Scale: quant.ScalePowerOfTwo, Rounding: quant.RoundNearestUp}
	w := x
	x.Block, x.Outliers.Quantile = byRow, outlierQuantile
	w.Block = byColumn
	g := quant.Spec{Format: quant.E5M2, Scale: quant.ScalePowerOfTwo, History: window}
	d := design{
		specs:       [3]quant.Spec{x, w, g},
		carriers:    [2]quant.Spec{e4m3PowerOfTwo, e4m3PowerOfTwo},
		fast:        fastForward,
		estimator:   paperEstimator,
		keepForward: true,
		reduceAmax:  true,
	}
	d.carriers[input].History = window
	return d
}

// blockFP4 makes all three products in FP4.
func blockFP4(activations, weights quant.Spec) design {
	d := design{specs: [3]quant.Spec{activations, weights, activations}, hadamard: [3]bool{wgrad: true}}
	d.specs[gradient].Rounding = quant.RoundStochastic
	return d
}

// tunedFP8 spares the few forward products that cause most of FP8's gap, and rounds gradients to E4M3,
// which has a quarter of E5M2's squared error. Its range is narrow: a long history would let the
// large gradients of early steps flush later ones, and a first scale of 1 would flush them all.
func tunedFP8() design {
	bf16 := design{specs: alike(quant.Spec{Format: quant.BF16})}
	d := design{specs: hybrid(quant.History{Length: delayedHistory}), reduceAmax: true, sensitive: new(bf16.recipe())}
	d.specs[gradient] = quant.Spec{Format: quant.E4M3, History: quant.History{Length: 64, FirstExponent: 16}}
	return d
}

// tunedNVFP4 rounds gradients to the nearest, which has half the squared error of stochastic
// rounding. New signs in each pass keep that error from pointing the same way at every step.
// Fitting G's scales would add a fifth to the step, and the backward pass causes little of the gap.
func tunedNVFP4() design {
	return design{
		specs:       [3]quant.Spec{nvfp4Fitted, nvfp4Fitted, nvfp4},
		estimator:   gentleEstimator,
		hadamard:    [3]bool{dgrad: true, wgrad: true},
		randomSigns: true,
		requantize:  true,
		pull:        0.15,
		pullStart:   lastTenth,
	}
}
