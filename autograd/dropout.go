package autograd

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/internal/graph"
	"github.com/octocoral-ml/octocoral/internal/lower"
)

// Dropout zeroes a share of its input at random, and scales up the rest to keep the mean. It
// does so only in a graph that was differentiated: any other evaluates, and passes its input on.
//
// No mask is stored. Under a [VM] with a solver it follows from the seed, the name, the rank and
// the step, so that a resumed run, or a recomputed block, repeats it. Elsewhere each call of
// Forward starts a new sequence of masks.
type Dropout struct {
	Name string
	// Rate is at least 0 and below 1. It is rounded to a multiple of 1/65536.
	Rate float64
	Seed uint64

	uses atomic.Uint64
}

// Forward applies dropout to x.
func (d *Dropout) Forward(x *gorgonia.Node) (*gorgonia.Node, error) {
	if d == nil {
		return nil, errors.New("dropout: the layer is nil")
	}
	err := checkActivations(x)
	if !(d.Rate >= 0 && d.Rate < 1) {
		err = fmt.Errorf("the rate is %v, but must be at least 0 and below 1", d.Rate)
	}
	return apply(&graph.Application{Name: cmp.Or(d.Name, "dropout"), Op: lower.Dropout{Rate: d.Rate, Seed: d.Seed, Use: d.uses.Add(1)}}, err, x)
}
