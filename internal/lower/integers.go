package lower

import (
	"fmt"
	"math"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// Limit is what an op can take from a tensor of integers. The host checks it, as it
// sends them: a kernel would read out of bounds.
type Limit struct {
	// lengths says that they count the tokens of rows, and are no ids.
	lengths bool
	size    int
	ignored []int
}

// VocabularyOf returns the limit of ids into a table of that many rows.
func VocabularyOf(size int) Limits { return Limits{{size: size}} }

// Limits are those of all the ops that read one tensor.
type Limits []Limit

// Range returns bounds within which every integer is allowed.
func (all Limits) Range() (low, high int) {
	high = math.MaxInt32
	for _, l := range all {
		if l.lengths {
			low, high = 1, min(high, l.size)
		} else {
			high = min(high, l.size-1)
		}
	}
	return low, high
}

// Check returns an error if the integer at a position is beyond any.
func (all Limits) Check(value, position int) error {
	for _, l := range all {
		if err := l.check(value, position); err != nil {
			return err
		}
	}
	return nil
}

func (l Limit) check(value, position int) error {
	switch {
	case l.lengths && (value < 1 || value > l.size):
		return fmt.Errorf("length %d, at position %d, is not between 1 and the %d tokens of a row", value, position, l.size)
	case !l.lengths && (value < 0 || value >= l.size) && !slices.Contains(l.ignored, value):
		return fmt.Errorf("token %d, at position %d, is outside the vocabulary of %d", value, position, l.size)
	}
	return nil
}

// integers returns an input of the graph, perhaps reshaped, as one column, and notes its limit.
func (r *Recorder) integers(o *Operand, limit Limit) backend.Tensor {
	t := o.inputs[0].Tensor
	r.Limits[t.Buffer] = append(r.Limits[t.Buffer], limit)
	return t.Reshape(t.Len(), 1)
}
