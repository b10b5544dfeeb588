package recipe

import (
	"cmp"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/octocoral-ml/octocoral/quant"
)

// Plan gives a recipe to each layer at each step of a run. It comes from
// [Parse] and never changes; the zero Plan is FP32 throughout.
type Plan struct {
	text, id          string
	optimizer, solver string
	rate              float64
	leading           stage
	head              *quant.Recipe
	layers            []layerRule
	switches          []switchRule
	seed              uint64
}

// layerRule is layer.PATTERN=NAME.
type layerRule struct {
	pattern string
	recipe  quant.Recipe
}

// switchRule is NAME-from=X.
type switchRule struct {
	from moment
	stage
}

// String returns the text that was parsed, without spaces around its parts, and
// in lower case but for a file's path.
func (p Plan) String() string { return p.text }

// ID is String, with a hash of a file's recipe in place of its path. Plans with the same ID are the same.
func (p Plan) ID() string { return cmp.Or(p.id, p.text) }

// Rate returns the run's learning rate, or 0 if the text gave none.
func (p Plan) Rate() float64 { return p.rate }

// Solver returns adamw or muon, or "" if the text gave neither.
func (p Plan) Solver() string { return p.solver }

// Optimizer returns the optimizer's storage level, which is fp32, o1, o2 or o3,
// or "" if the text gave none.
func (p Plan) Optimizer() string { return p.optimizer }

// WithSeed returns the plan with its stochastic rounding and random signs keyed by seed.
func (p Plan) WithSeed(seed uint64) Plan {
	p.seed = seed
	return p
}

// For returns a layer's recipe at a step, counted from 0, of a run that has
// that many steps. A switch that has begun overrides the layer patterns,
// and a pattern overrides a sensitive layer's own recipe.
func (p Plan) For(layer string, step, steps int) quant.Recipe {
	return p.seeded(p.choose(p.match(layer), isSensitive(layer), step, steps))
}

// choose is For, given the index of the layer's pattern or -1.
func (p Plan) choose(pattern int, sensitive bool, step, steps int) quant.Recipe {
	switch s, switched := p.switchedTo(step, steps); {
	case !switched && pattern >= 0:
		return p.layers[pattern].recipe
	case sensitive && s.sensitive != nil:
		r, _ := s.spared() // Parse has refused any that fails
		return r
	default:
		return s.at(step, steps)
	}
}

// Head is For for an output head with that many classes. It returns nil where the head stays in the
// activations' dtype. That is so under every named recipe but fp8-fast, and under that one below 4,096
// classes, unless the text has head=NAME. A switch that has begun overrides head=NAME.
func (p Plan) Head(classes, step, steps int) *quant.Recipe {
	s, switched := p.switchedTo(step, steps)
	switch {
	case !switched && p.head != nil:
		return new(p.seeded(*p.head))
	case s.castsHead && classes >= leastCastClasses:
		return new(p.seeded(s.at(step, steps)))
	}
	return nil
}

func (p Plan) seeded(r quant.Recipe) quant.Recipe {
	for _, product := range []*quant.GEMM{&r.Forward, &r.InputGrad, &r.WeightGrad} {
		for _, spec := range []*quant.Spec{&product.A.Spec, &product.B.Spec} {
			if spec.Rounding == quant.RoundStochastic || spec.RandomSigns {
				spec.Seed = p.seed
			}
		}
	}
	return r
}

// Switches returns, in order, the steps from 1 to steps-1 at which some layer's
// recipe differs from its recipe at the step before.
func (p Plan) Switches(steps int) []int {
	at := []int{p.leading.pullStart.in(steps)}
	for _, s := range p.switches {
		at = append(at, s.from.in(steps), s.pullStart.in(steps))
	}
	at = slices.DeleteFunc(at, func(step int) bool { return step <= 0 || step >= steps || !p.changesAt(step, steps) })
	if len(at) == 0 {
		return nil
	}
	slices.Sort(at)
	return slices.Compact(at)
}

// CheckLayers returns an error if a layer pattern decides the recipe of none of
// a model's layers: it is misspelt, or earlier patterns take all that it matches.
func (p Plan) CheckLayers(layers []string) error {
	for i, rule := range p.layers {
		switch {
		case slices.ContainsFunc(layers, func(layer string) bool { return p.match(layer) == i }):
		case slices.ContainsFunc(layers, rule.matches):
			return fmt.Errorf("recipe %q: earlier patterns take every layer that %q matches: put it before them",
				p.text, rule.pattern)
		default:
			const shown = 4
			return fmt.Errorf("recipe %q: pattern %q matches no layer: layers have names such as %q",
				p.text, rule.pattern, layers[:min(len(layers), shown)])
		}
	}
	return nil
}

// match returns the index of the first rule that matches, or -1.
func (p Plan) match(layer string) int {
	return slices.IndexFunc(p.layers, func(rule layerRule) bool { return rule.matches(layer) })
}

func (r layerRule) matches(layer string) bool {
	matched, err := path.Match(r.pattern, strings.ToLower(layer))
	return matched && err == nil
}

// switchedTo returns the stage of the switch that began last, or the leading one if
// none has begun. Of two that begin together, the one written later wins.
func (p Plan) switchedTo(step, steps int) (last stage, switched bool) {
	last, latest := p.leading, -1
	for _, s := range p.switches {
		if start := s.from.in(steps); start <= step && start >= latest {
			last, latest = s.stage, start
		}
	}
	return last, latest >= 0
}

func (p Plan) changesAt(step, steps int) bool {
	for _, classes := range []int{1, leastCastClasses} {
		if !reflect.DeepEqual(p.Head(classes, step-1, steps), p.Head(classes, step, steps)) {
			return true
		}
	}
	for pattern := -1; pattern < len(p.layers); pattern++ {
		for _, sensitive := range []bool{false, true} {
			if p.choose(pattern, sensitive, step-1, steps) != p.choose(pattern, sensitive, step, steps) {
				return true
			}
		}
	}
	return false
}
