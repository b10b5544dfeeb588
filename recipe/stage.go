package recipe

import (
	"cmp"
	"math"

	"github.com/octocoral-ml/octocoral/quant"
)

// stage is what one recipe's name gives a whole model, until a switch brings another.
type stage struct {
	recipe quant.Recipe
	// castsHead gives the recipe to an output head of leastCastClasses or more.
	castsHead bool
}

// leastCastClasses is where a head's products begin to repay their casts. A smaller head would only add to the loss.
const leastCastClasses = 4096

// replace takes the products that are given from other recipes, and validates the result.
func (s *stage) replace(products [3]*quant.Recipe) (err error) {
	var from [3]quant.Recipe
	for i, r := range products {
		from[i] = *cmp.Or(r, &s.recipe)
	}
	s.recipe, err = combine(from)
	return err
}

// moment is a step or a share of a run: the other is zero.
type moment struct {
	share float64
	step  int
}

func (m moment) in(steps int) int { return m.step + int(math.Round(m.share*float64(steps))) }
