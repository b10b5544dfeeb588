package autograd

import (
	"cmp"
	"errors"
	"fmt"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/graph"
	"github.com/octocoral-ml/octocoral/internal/hidden"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/internal/step"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// VMOptions configure a [VM].
type VMOptions struct {
	// Solver, if set, updates every [Param] and every stock variable that was given to
	// gorgonia.Grad. It must come from package optim, and the machine steps it. In a graph
	// with no stock op but Add, it updates a stock variable only after [AsParam].
	Solver gorgonia.Solver
	// MicroBatches is how many runs make one step; 0 means 1. Their gradients add
	// up, and the solver uses the mean. A gradient that is stored in FP8 and has more
	// than four terms is summed in FP32, for 4 more bytes a parameter.
	MicroBatches int
	// Keep lists nodes to read after a run, beyond those that are always kept:
	// scalars, results that nothing consumes, and the gradients of variables.
	Keep []*gorgonia.Node
	// RecomputeBetween trades time for memory. Of all that is computed between one
	// of these nodes and the next, nothing is saved for the backward pass, which
	// computes it again. The results are the same. No loss may lie between them.
	RecomputeBetween []*gorgonia.Node
	// NoCapture launches a GPU's kernels one by one instead of as one CUDA graph.
	// The results are the same.
	NoCapture bool
	// Ranks, from dist.Join, has each step use the mean gradient of them all.
	// Every rank then makes the same calls of NewVM, RunAll, Gather and Close.
	// NewVM gives them all the weights of rank 0, and refuses ranks that differ in
	// their layers or their solvers.
	Ranks Ranks
	// Telemetry measures each linear layer's casts at an interval.
	Telemetry Telemetry
	// Inputs lists the stock variables that were given to gorgonia.Grad only to read their
	// gradients. The solver leaves them alone.
	Inputs []*gorgonia.Node
	// Device is for a graph of stock ops alone, which names none: by default, the CPU.
	Device *Device
}

// VM is a gorgonia.VM that runs a graph of this package's ops, and of Gorgonia's
// arithmetic, reductions, products and changes of shape, on the device of its parameters.
//
// Give the variables their values with gorgonia.Let, then call RunAll. After it,
// a scalar node's Value is a *gorgonia.F32, and another kept node's a [*Value].
// gorgonia.Read gives a copy on the host, as it does on the tape.
type VM struct {
	reading *graph.Reading
	device  *Device
	machine *step.Machine
	report  func([]CastStats)
	// results has the values that kept nodes are bound to. gradients has the nodes that are
	// bound to a parameter's gradient.
	results   map[int]*Value
	gradients map[*gorgonia.Node]*weights.Param
}

// NewVM plans and compiles g, and moves its parameters to their device until Close.
func NewVM(g *gorgonia.ExprGraph, options VMOptions) (*VM, error) {
	if options.MicroBatches < 0 {
		return nil, fmt.Errorf("autograd: %d micro-batches: give at least 1", options.MicroBatches)
	}
	if options.Telemetry.Every < 0 {
		return nil, fmt.Errorf("autograd: telemetry every %d steps: give at least 1", options.Telemetry.Every)
	}
	vm := &VM{report: options.Telemetry.Report, results: map[int]*Value{}, gradients: map[*gorgonia.Node]*weights.Param{}}
	if err := vm.start(g, options); err != nil {
		return nil, wrap(err)
	}
	return vm, nil
}

func (vm *VM) start(g *gorgonia.ExprGraph, options VMOptions) (err error) {
	s := &step.Setup{
		Formats: map[int]quant.Format{}, MicroBatches: max(options.MicroBatches, 1),
		Capture: !options.NoCapture, SampleEvery: options.Telemetry.interval(),
	}
	if s.Solver, _ = hidden.Of[weights.Solver](options.Solver); s.Solver == nil && options.Solver != nil {
		return fmt.Errorf("solver %T cannot update device values: use optim.NewAdamW or optim.NewMuon, or the stock TapeMachine", options.Solver)
	}
	if vm.reading, err = graph.Read(g, options.Keep, options.RecomputeBetween); err != nil {
		return err
	}
	vm.device = orDefault(cmp.Or(vm.reading.Device, options.Device))
	if options.Device != nil && options.Device != vm.device {
		return fmt.Errorf("the graph's layers are on %s, and VMOptions.Device is another one (%s)", vm.device.Name(), options.Device.Name())
	}
	s.Graph, s.Device = vm.reading.Graph, vm.device
	if s.Link, err = linkOf(options, vm.device); err != nil {
		return err
	}
	if err := vm.takeLeaves(s, options); err != nil {
		return err
	}
	if vm.machine, err = step.New(s); err == nil {
		vm.bindGradients()
	}
	return err
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("autograd: %w", err)
}

// RunAll runs one micro-batch and waits for it. A step's last one also runs the
// solver. It does not need Reset in between.
func (vm *VM) RunAll() error { return wrap(vm.run(nil, nil)) }

// Batch has values for some of a graph's inputs.
type Batch map[*gorgonia.Node]*tensor.Dense

// RunBatch is RunAll with the batch in the place of those inputs' values. Its tensors may have
// fewer rows along their first axis than their nodes, as an epoch's last batch does, and all
// then have the same share. The results are those of a graph that was built for so many rows.
//
// The first call with a number of rows compiles its programs, and the last four are kept. It
// fails, and changes nothing, if the graph cuts, joins or reshapes away the rows' axis, or
// combines it with a tensor that the batch leaves out.
func (vm *VM) RunBatch(batch Batch) error {
	if vm.reading == nil {
		return vm.RunAll() // which says that it is closed
	}
	shapes, err := vm.shapesOf(batch)
	if err == nil {
		err = vm.run(batch, shapes)
	}
	if misfit := new(*lower.ShapeError); errors.As(err, misfit) {
		err = fmt.Errorf("the rows of a short batch cannot be followed through %w; give every input that has those rows, "+
			"or build a second graph for them", err)
	}
	return wrap(err)
}

func (vm *VM) run(batch Batch, shapes map[int]tensor.Shape) error {
	plan, err := vm.machine.Prepare(shapes)
	if err != nil {
		return err
	}
	poisoned, err := vm.send(plan, batch)
	if err != nil {
		return err
	}
	outcome, err := vm.machine.Run(plan, poisoned)
	if outcome == nil {
		return err
	}
	if err = errors.Join(err, vm.publish(outcome, batch)); outcome.Sampled {
		vm.report(statsOf(outcome.Probes, outcome.Step))
	}
	return err
}

// Reset does nothing. It is here for loops written for the stock machines.
func (vm *VM) Reset() {}

// Close frees the machine's memory, and brings back to the host each parameter
// that no other machine holds. It first gathers sharded weights; if the group is
// lost, so are they, and they read as NaN.
func (vm *VM) Close() error { return wrap(vm.machine.Close()) }
