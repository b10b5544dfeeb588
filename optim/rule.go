package optim

import (
	"fmt"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// The names of the rules, and of the solvers that are built around them.
const (
	adamWName = "AdamW"
	muonName  = "Muon"
)

// rule is one way to update a parameter. All else is core's: state, clipping, skips,
// levels, ranks and snapshots.
type rule interface {
	name() string
	// describe spells the rule's own settings.
	describe() string
	// moments returns how each of a parameter's moments is stored.
	moments() []quant.Spec
	// record emits the update of those of the rule's parameters that this rank holds.
	record(b *program.Builder, members []member)
}

// member is a parameter, as its rule sees it.
type member struct {
	backend.WeightUpdate
	grad    backend.Packed
	moments []backend.Packed
	// parts are the rows of each matrix that it stacks, if the method matched it.
	parts []int
}

// fuse has the update write a copy, if it can and has room for one of that kind.
func (m *member) fuse(cast *weights.Copy) bool {
	switch {
	case !cast.Fusable():
		return false
	case cast.Dense.Present() && !m.Dense.Present():
		m.Dense = cast.Dense
	case !cast.Dense.Present() && !m.Rows.Present() && !m.Cols.Present():
		m.Rows, m.Cols = cast.Rows, cast.Cols
	default:
		return false
	}
	return true
}

// method gives each parameter a rule.
type method struct {
	// rules are in the order in which they run. The first is the solver's own.
	rules []rule
	// match, if set, picks the first rule's parameters. The last takes the others.
	match func(name string, shape []int) bool
	// split, if set, is MuonOptions.Split.
	split func(name string, shape []int) []int
}

func (m method) name() string { return m.rules[0].name() }

func (m method) ruleFor(name string, shape []int) rule {
	if m.match != nil && m.match(name, shape) {
		return m.rules[0]
	}
	return m.rules[len(m.rules)-1]
}

// partsOf returns the rows of each matrix that a matched parameter stacks, and nil for any other.
func (m method) partsOf(name string, shape []int) ([]int, error) {
	if m.match == nil || !m.match(name, shape) {
		return nil, nil
	}
	var parts []int
	if m.split != nil {
		parts = m.split(name, shape)
	}
	if len(parts) == 0 {
		return []int{shape[0]}, nil
	}
	sum := 0
	for _, rows := range parts {
		sum += rows
	}
	if sum != shape[0] || slices.Min(parts) < 1 || slices.Max(parts) > shape[0] {
		return nil, fmt.Errorf("MuonOptions.Split cuts %s into %v rows: give numbers above 0 that add up to its %d", name, parts, shape[0])
	}
	return parts, nil
}
