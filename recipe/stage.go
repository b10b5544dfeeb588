package recipe

import (
	"cmp"
	"fmt"
	"math"
	"regexp"

	"github.com/octocoral-ml/octocoral/quant"
)

// stage is what one recipe's name gives a whole model, until a switch brings another.
type stage struct {
	recipe quant.Recipe
	// castsHead gives the recipe to an output head of leastCastClasses or more.
	castsHead bool
	// sensitive, if set, is the recipe whose fprop the sensitive layers take.
	sensitive *quant.Recipe
	// pull joins the recipe at pullStart.
	pull      float32
	pullStart moment
}

// at returns the recipe at a step, outside the sensitive layers.
func (s stage) at(step, steps int) quant.Recipe {
	if s.pull != 0 && step >= s.pullStart.in(steps) {
		s.recipe.Pull = s.pull
	}
	return s.recipe
}

// spared returns the recipe of the sensitive layers, of a stage that has one.
func (s stage) spared() (quant.Recipe, error) {
	return combine([3]quant.Recipe{*s.sensitive, s.recipe, s.recipe})
}

// isSensitive matches the layers whose fprop loses most by rounding: those whose first number is 0,
// and those that make attention's queries or keys, whose errors the softmax exponentiates.
var isSensitive = regexp.MustCompile(`(?i)^(\D*\.)?0\.|(^|\.)(c_attn|qkv|qkv_proj|q_proj|k_proj|query|key)$`).MatchString

// leastCastClasses is where a head's products begin to repay their casts. A smaller head would only add to the loss.
const leastCastClasses = 4096

// replace takes the products that are given from other recipes, and validates the result.
func (s *stage) replace(products [3]*quant.Recipe) (err error) {
	var from [3]quant.Recipe
	for i, r := range products {
		from[i] = *cmp.Or(r, &s.recipe)
	}
	if s.recipe, err = combine(from); err != nil {
		return err
	} else if products[fprop] != nil {
		s.pull = 0 // like the estimator, it belongs to the forward weight's rounding
	}
	if s.sensitive != nil {
		if _, err := s.spared(); err != nil {
			return fmt.Errorf("in the sensitive layers: %w", err)
		}
	}
	return s.at(math.MaxInt, 1).Validate()
}

// moment is a step or a share of a run: the other is zero.
type moment struct {
	share float64
	step  int
}

func (m moment) in(steps int) int { return m.step + int(math.Round(m.share*float64(steps))) }
