package weights

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
)

// Step is what a solver has to do at the end of a machine's last micro-batch.
type Step struct {
	Params []*Resident
	// Copies must all be rewritten from the new weights.
	Copies []*Copy
	// Histories must be updated once the step is known to be taken or skipped,
	// and before the copies are cast.
	Histories []backend.HistoryState
	// MicroBatches counts all those whose gradients were summed, on every rank.
	MicroBatches int
}

// Solver is an optimizer whose step runs inside a machine's program.
type Solver interface {
	Storage() Storage
	// MomentBytes returns the least that Record will allocate for each of a parameter's elements.
	MomentBytes(param *Param) int
	// Describe spells the settings that ranks must share, and DescribeFor those of one parameter.
	Describe() string
	DescribeFor(name string, shape []int) string
	// Shard sets the Shard of each parameter that one rank is to update. link may be nil.
	Shard(link *backend.Link, params []*Resident) error
	// Record emits the step, but for the weights that are Remote. The solver is the
	// machine's until scope closes.
	Record(scope *program.Scope, b *program.Builder, step Step)
	// Steps returns how many steps were taken, and how many skipped.
	Steps() (taken, skipped int)
	// Prepare sets the step's rates.
	Prepare(control *backend.Control) error
	// LastChance reports whether steps are being skipped, and one more would stop training.
	LastChance() bool
	// Finish takes the step's outcome. If that ends training, its error names site.
	Finish(control backend.Control, site string) error
}
