package recipe

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/octocoral-ml/octocoral/quant"
)

// keys are applied in this order: each after those that decide whether it applies.
var keys = slices.Concat(
	formatKeys(),
	tensorKeys("epsilon", amaxScaled, setEpsilon),
	tensorKeys("pow2", amaxScaled, setPowerOfTwo),
	tensorKeys("history", delayed, setHistory),
	tensorKeys("margin", delayed, setMargin),
	tensorKeys("first-exponent", delayed, setFirstExponent),
	tensorKeys("algorithm", delayed, setAlgorithm),
	tensorKeys("quantile", quantileScaled, setQuantile),
	tensorKeys("granularity", vectorScaledFP4, setGranularity),
	tensorKeys("ties", vectorScaledFP4, setTies),
	tensorKeys("block", fittable, setBlock),
	tensorKeys("fit", fittable, setFit),
	productKeys("accumulation", func(d *design) bool { return d.first(weight).Spec.Format.Bits() == 8 }, setAccumulation),
	[]key{
		specKey("occ", fourBit, setClamp, input),
		specKey("compensate", fourBit, setCompensate, input),
		{name: "reduce-amax", applies: scalesByTensor, set: setReduceAmax},
		{name: "backward", applies: reusesFP4, set: setBackward},
		specKey("stochastic", fourBit, setStochastic, gradient),
	},
	productKeys("hadamard", rotatable, setHadamard),
	[]key{
		{name: "random-signs", applies: rotatesBackward, set: func(d *design, v string) error { return toggle(&d.randomSigns, v, true, false) }},
		{name: "requantize", applies: fourBitGradients, set: func(d *design, v string) error { return toggle(&d.requantize, v, true, false) }},
		{name: "dge", applies: fourBitWeights, set: setEstimator},
		{name: "k", applies: estimates, set: func(d *design, v string) error { return positive(&d.estimator.K, v) }},
		{name: "cap", applies: estimates, set: func(d *design, v string) error { return positive(&d.estimator.Cap, v) }},
		{name: "pull", applies: fourBitWeights, set: setPull},
		{name: "pull-start", applies: pulls, set: func(d *design, v string) (err error) { d.pullStart, err = parseMoment(v); return err }},
		{name: "sensitive-fprop", applies: func(d *design) bool { return scaled(d, d.specs[weight]) }, set: setSensitive},
	},
)

func scaled(_ *design, s quant.Spec) bool         { return s.Format.Bits() <= 8 }
func fourBit(_ *design, s quant.Spec) bool        { return s.Format.Bits() == 4 }
func delayed(_ *design, s quant.Spec) bool        { return s.History.Length > 0 }
func quantileScaled(_ *design, s quant.Spec) bool { return s.Scale == quant.ScaleQuantile }

func amaxScaled(d *design, s quant.Spec) bool {
	return scaled(d, s) && (s.Scale == quant.ScaleExact || s.Scale == quant.ScalePowerOfTwo)
}

func vectorScaledFP4(d *design, s quant.Spec) bool { return fourBit(d, s) && amaxScaled(d, s) }

func fittable(d *design, s quant.Spec) bool {
	return fourBit(d, s) && s.Scale == quant.ScaleTwoLevel && s.Block.Rows == 1 && s.Rounding == quant.RoundNearestEven
}

func fourBitWeights(d *design) bool   { return fourBit(d, d.specs[weight]) }
func fourBitGradients(d *design) bool { return fourBit(d, d.specs[gradient]) }
func reusesFP4(d *design) bool        { return d.keepForward && d.carriers == [2]quant.Spec{} }
func estimates(d *design) bool        { return d.estimator != quant.Estimator{} }

func pulls(d *design) bool           { return d.pull != 0 }
func rotatesBackward(d *design) bool { return d.hadamard[dgrad] || d.hadamard[wgrad] }

func rotatable(d *design) bool {
	return scaled(d, d.specs[weight]) && !quantileScaled(d, d.specs[weight]) && !d.keepForward
}

func scalesByTensor(d *design) bool {
	return slices.ContainsFunc(d.specs[:], func(s quant.Spec) bool { return amaxScaled(d, s) && s.Block == quant.Block{} })
}

// formatKeys leave the FP8 gradient of an FP4 recipe to gradient-format alone.
func formatKeys() []key {
	likeWeights := func(d *design, s quant.Spec) bool {
		return scaled(d, s) && s.Format.Bits() == d.specs[weight].Format.Bits()
	}
	forms := tensorKeys("format", scaled, setFormat)
	forms[0] = specKey("format", likeWeights, setFormat, input, weight, gradient)
	return forms
}

func setFormat(s *quant.Spec, _ role, value string) error {
	formats := catalog[quant.Format]{{"e4m3", quant.E4M3}, {"e5m2", quant.E5M2}}
	if s.Format.Bits() == 4 {
		formats = catalog[quant.Format]{{"e2m1", quant.E2M1}, {"e1m2", quant.E1M2}}
	}
	err := choose(&s.Format, value, formats)
	if s.Format == quant.E1M2 && s.Rounding == quant.RoundNearestUp {
		s.Rounding = quant.RoundNearestEven // MS-AMP's own rule for E1M2
	}
	return err
}

func setEpsilon(s *quant.Spec, _ role, value string) error {
	epsilon, err := strconv.ParseFloat(value, 32)
	if err != nil {
		return fmt.Errorf("%q is not a float32", value)
	}
	s.Epsilon = float32(epsilon)
	return nil
}

func setPowerOfTwo(s *quant.Spec, _ role, value string) error {
	return toggle(&s.Scale, value, quant.ScalePowerOfTwo, quant.ScaleExact)
}

func setHistory(s *quant.Spec, _ role, value string) error { return count(&s.History.Length, value, 1) }
func setMargin(s *quant.Spec, _ role, value string) error  { return count(&s.History.Margin, value, 0) }

func setFirstExponent(s *quant.Spec, _ role, value string) error {
	return count(&s.History.FirstExponent, value, 0)
}

func setAlgorithm(s *quant.Spec, _ role, value string) error {
	return choose(&s.History.MostRecent, value, catalog[bool]{{"max", false}, {"most-recent", true}})
}

func setQuantile(s *quant.Spec, _ role, value string) error { return positive(&s.Quantile, value) }

// granularities differ by role, as a channel is a column of X but a row of W.
var granularities = [...]catalog[quant.Block]{
	input:  {{"tensor", quant.Block{}}, {"vector", byRow}, {"token", byRow}, {"channel", byColumn}},
	weight: {{"tensor", quant.Block{}}, {"vector", byRow}, {"channel", byRow}, {"input-channel", byColumn}},
}

func setGranularity(s *quant.Spec, r role, value string) (err error) {
	s.Block, err = granularities[r].find(roleNames[r]+" granularity", value)
	return err
}

func setTies(s *quant.Spec, _ role, value string) error {
	return choose(&s.Rounding, value, catalog[quant.Rounding]{{"even", quant.RoundNearestEven}, {"up", quant.RoundNearestUp}})
}

func setClamp(s *quant.Spec, _ role, value string) error {
	if value == "off" {
		s.Outliers = quant.Outliers{}
	} else if positive(&s.Outliers.Quantile, value) != nil {
		return fmt.Errorf("%q is neither a quantile, such as 0.99, nor off", value)
	}
	return nil
}

func setCompensate(s *quant.Spec, _ role, value string) error {
	return toggle(&s.Outliers.Compensate, value, true, false)
}

func setBlock(s *quant.Spec, _ role, value string) error {
	return choose(&s.Block.Cols, value, catalog[int]{{"8", 8}, {"16", 16}})
}

func setBackward(d *design, value string) error {
	return choose(&d.backward, value, catalog[quant.Spec]{{"reuse", quant.Spec{}}, {"e4m3", quant.Spec{Format: quant.E4M3}}})
}

func setReduceAmax(d *design, value string) error { return toggle(&d.reduceAmax, value, true, false) }

func setFit(s *quant.Spec, _ role, value string) error {
	return toggle(&s.FitScales, value, true, false)
}

func setStochastic(s *quant.Spec, _ role, value string) error {
	return toggle(&s.Rounding, value, quant.RoundStochastic, quant.RoundNearestEven)
}

func setAccumulation(d *design, products []int, value string) error {
	fast, err := catalog[bool]{{"fast", true}, {"split", false}}.find("value", value)
	for _, product := range products {
		d.fast[product] = fast
	}
	return err
}

// setHadamard, for all products at once, keeps those that a recipe rotates already.
func setHadamard(d *design, products []int, value string) error {
	var on bool
	if err := toggle(&on, value, true, false); err != nil || on && len(products) > 1 && d.hadamard != [3]bool{} {
		return err
	}
	for _, product := range products {
		d.hadamard[product] = on
	}
	return nil
}

func setPull(d *design, value string) error {
	if value == "off" {
		d.pull = 0
	} else if positive(&d.pull, value) != nil {
		return fmt.Errorf("%q is neither a strength, such as 0.15, nor off", value)
	}
	d.pullStart = lastTenth
	return nil
}

func setSensitive(d *design, value string) (err error) {
	if d.sensitive = nil; value != "off" {
		d.sensitive, err = namedAt(value)
	}
	return err
}

func setEstimator(d *design, value string) error {
	return toggle(&d.estimator, value, cmp.Or(d.estimator, paperEstimator), quant.Estimator{})
}

func choose[T any](field *T, value string, choices catalog[T]) (err error) {
	*field, err = choices.find("value", value)
	return err
}

func toggle[T any](field *T, value string, on, off T) error {
	return choose(field, value, catalog[T]{{"on", on}, {"off", off}})
}

// positive refuses zero, which in a spec would quietly turn the feature off.
func positive[T float32 | float64](field *T, value string) error {
	x, err := strconv.ParseFloat(value, 64)
	if err != nil || !(x >= math.SmallestNonzeroFloat32 && x <= math.MaxFloat32) {
		return fmt.Errorf("%q is not a positive, finite number", value)
	}
	*field = T(x)
	return nil
}

func count(field *int, value string, least int) error {
	n, err := strconv.Atoi(value)
	if err != nil || n < least {
		return fmt.Errorf("%q is not a whole number of at least %d", value, least)
	}
	*field = n
	return nil
}
