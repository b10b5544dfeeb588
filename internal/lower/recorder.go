package lower

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// Recorder is a program under construction, with what its ops share.
type Recorder struct {
	*program.Builder
	Settings
	Scope *program.Scope
	// Training says that the graph has a backward pass. Only then do its casts count
	// toward histories, and does dropout drop.
	Training bool

	// These are what the kernels so far need: the parameters whose gradients they write, the
	// weights' copies that they read, and the histories that they add to.
	Trained   []*weights.Resident
	Copies    []*weights.Copy
	Histories []backend.HistoryState
	// Ranks compare their Recipes, and share the amaxes of ReducedHistories.
	Recipes          []quant.Recipe
	ReducedHistories []backend.Tensor
	// Limits bounds each input of integers.
	Limits map[*backend.Buffer]Limits
	// SharesScales says that some cast gives several rows one scale, so that a NaN spoils them all.
	SharesScales bool

	info       backend.Info
	isTrained  map[*weights.Resident]bool
	hasCopy    map[*weights.Copy]bool
	hasHistory map[backend.Tensor]bool
	// takesAddend has the results of the kernels that can add a tensor to them for free.
	takesAddend map[*backend.Buffer]bool
	// streams counts each site's casts of gradients, to give each its own random bits.
	streams     map[string]int
	fixedScales map[fixedScale]backend.Tensor
}

// Settings are what sets one recording of a graph apart from another.
type Settings struct {
	// Accumulate says that the parameters' gradients hold earlier micro-batches.
	Accumulate bool
	// MicroBatches is how many passes make a step. Zero stands for one.
	MicroBatches int
	// Sums stand in for the gradients that have too many terms to be added up in FP8.
	Sums map[*weights.Resident]backend.Tensor
	// Probes is set in a pass that samples telemetry, and Link where ranks train together.
	Probes *Probes
	Link   *backend.Link
	// CountsSteps says that Control.Draw comes from a solver, and so outlasts the graph.
	CountsSteps bool
	// CastsWeights has a pass cast its own delayed FP8 weights as it comes to them, and keep no copies.
	// That saves two bytes a weight, and costs reading the master twice more.
	CastsWeights bool
	// Alone is for the tape, where a recorder has one op, and cannot count the others' casts.
	Alone bool
	// BuiltRows and Rows, where they differ, are those of the graph's inputs, and of this recording's.
	BuiltRows, Rows int
	// MarksRows turns each row of a product to NaN whose input had a NaN or an Inf, which a cast would hide.
	MarksRows bool
}

// NewRecorder returns an empty recording, whose persistent memory belongs to scope.
func NewRecorder(scope *program.Scope, settings Settings) *Recorder {
	return &Recorder{
		Builder: new(program.Builder), Settings: settings, Scope: scope, Limits: map[*backend.Buffer]Limits{},
		info: scope.Heap.Info(), streams: map[string]int{}, takesAddend: map[*backend.Buffer]bool{},
		isTrained: map[*weights.Resident]bool{}, hasCopy: map[*weights.Copy]bool{}, hasHistory: map[backend.Tensor]bool{},
		fixedScales: map[fixedScale]backend.Tensor{},
	}
}

// Continue starts another program, in another scope, that follows on from the first.
func (r *Recorder) Continue(scope *program.Scope) {
	r.Builder, r.Scope = &program.Builder{Site: r.Site}, scope
	clear(r.streams)
}

// Expose returns o in memory that outlasts the program's run. The memory is the
// program's own: an input's may be freed or rewritten first.
func (r *Recorder) Expose(o *Operand) backend.Tensor {
	data, stored := o.stored(o.Format())
	if !stored || !program.Temporary(data) {
		data = o.like()
		if r.Emit(&backend.Cast{Source: o.source(), Dense: data}); !stored && o.Resident == nil {
			o.storedIn(data)
		}
	}
	r.Pin(data)
	return data
}

// UpdateHistories ends a step of delayed scaling, where no solver does.
func (r *Recorder) UpdateHistories() {
	if len(r.Histories) > 0 {
		r.Emit(&backend.UpdateHistories{States: r.Histories})
	}
}
