package step

import (
	"cmp"
	"errors"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// Setup is a graph, and how to run it.
type Setup struct {
	Graph  *lower.Graph
	Device *backend.Device
	// Params and Formats between them have every Given node. Formats is for the inputs.
	Params  []Param
	Formats map[int]quant.Format
	// Solver is nil for a machine that only computes, and Link for a process that trains alone.
	Solver       weights.Solver
	Link         *backend.Link
	MicroBatches int
	Capture      bool
	// SampleEvery is telemetry's interval, or 0 for none.
	SampleEvery int
}

// Param is a parameter in a graph. Trained says that it has a gradient there.
type Param struct {
	*weights.Param
	Node    int
	Trained bool
}

// Machine runs a graph, a micro-batch at a time.
type Machine struct {
	setup   *Setup
	built   *build // nil once closed
	control backend.Control
	// micro is the next run's place in its step.
	micro, runs, steps int
	// firstAffected is the layer where a traced step met its first non-finite value.
	firstAffected string
}

// New plans and compiles a graph, and holds its parameters until Close.
func New(s *Setup) (*Machine, error) {
	built, err := newBuild(s)
	if err != nil {
		return nil, err
	}
	if s.Link != nil {
		if err := built.adoptFirstRanksWeights(); err != nil {
			return nil, errors.Join(err, built.close())
		}
	}
	return &Machine{setup: s, built: built}, nil
}

var errClosed = errors.New("the machine is closed")

// Outcome is what a run leaves.
type Outcome struct {
	// Results stay in Scope's memory until the next run. Poisoned says that they count as NaN.
	Results  map[int]lower.Result
	Scope    *program.Scope
	Poisoned bool
	// Scalars has some of the results, which have reached the host already.
	Scalars map[int]*float32
	// Sampled says that this was the last micro-batch of a Step for which telemetry has Probes.
	Sampled bool
	Probes  []lower.Probe
	Step    int
}

// Run runs one micro-batch, once the plan's inputs are in place. poisoned says that one of
// them counts as NaN. An outcome may come with an error: that of the step that ends training.
func (m *Machine) Run(plan *Plan, poisoned bool) (*Outcome, error) {
	last := m.micro == m.setup.MicroBatches-1
	if err := m.prepareControl(poisoned); err != nil {
		return nil, err
	}
	if err := m.refreshCopies(); err != nil {
		return nil, err
	}
	if len(m.built.sharded) > 0 && !m.built.stale() {
		weights.Scatter(m.built.sharded)
	}
	pass, step := plan.pass(m.micro, last), m.step()
	if every := m.setup.SampleEvery; last && every > 0 && (step == 1 || step%every == 0) {
		pass = plan.sampling
	}
	if err := m.execute(pass.program, pass.readbacks...); err != nil {
		return nil, err
	}
	m.runs++
	m.micro = (m.micro + 1) % m.setup.MicroBatches
	outcome := &Outcome{Results: pass.Results, Scalars: pass.scalars, Scope: plan.scope, Poisoned: m.control.NonFinite != 0, Step: step}
	if m.built.noteGradients(last, outcome.Poisoned); !last {
		return outcome, nil
	}
	// The step that ends training is the one most worth a report.
	var err error
	ended := m.endStep(outcome.Poisoned)
	if pass.Probes != nil {
		outcome.Probes, err = pass.Probes.Read(plan.scope.Heap)
		outcome.Sampled = err == nil
	}
	return outcome, errors.Join(ended, err)
}

// step returns the number, from 1, of the step under way.
func (m *Machine) step() int {
	if m.setup.Solver == nil {
		return m.steps + 1
	}
	taken, skipped := m.setup.Solver.Steps()
	return taken + skipped + 1
}

func (m *Machine) endStep(skipped bool) (err error) {
	m.steps++
	if !skipped {
		m.built.noteStep(m.setup.Solver != nil, m.control.Draw)
	}
	if m.setup.Solver == nil {
		return nil
	}
	if skipped && m.setup.Link != nil && m.setup.Solver.LastChance() {
		m.firstAffected, err = m.built.blame(m.firstAffected)
	}
	err = cmp.Or(err, m.setup.Solver.Finish(m.control, m.firstAffected))
	if skipped {
		// The casts that follow the update ran all the same.
		err = errors.Join(err, m.built.redraw())
	}
	return err
}

// refreshCopies casts the weights again, if one has changed behind the machine's back.
func (m *Machine) refreshCopies() error {
	if !m.built.stale() {
		return nil
	}
	refresh := m.built.refresh
	if refresh == nil {
		scope := program.NewScope(m.built.scope.Heap)
		defer scope.Close()
		if refresh = scope.Link(false, m.built.recordRefresh())[0]; scope.Err() != nil {
			return scope.Err()
		}
	}
	if err := m.execute(refresh); err != nil {
		return err
	}
	// Copies of a non-finite weight stay stale, so that every run reports it.
	if m.control.NonFinite == 0 {
		m.built.noteCast()
	}
	if m.setup.Solver == nil && m.setup.Graph.Trains {
		return nil // its weights change by other means, and take each run's draw
	}
	return m.built.redraw()
}

// prepareControl sets what differs between runs. A NaN's flag lasts for its step.
func (m *Machine) prepareControl(poisoned bool) error {
	if m.micro == 0 {
		m.control, m.firstAffected = backend.Control{}, ""
	} else if err := m.built.checkAccumulation(); err != nil {
		m.micro = 0
		return err
	}
	if poisoned {
		m.control.NonFinite = 1
	}
	if m.setup.Solver == nil {
		m.control.Draw = uint32(m.runs)
		return nil
	}
	taken, _ := m.setup.Solver.Steps()
	m.control.Draw = uint32(taken*m.setup.MicroBatches + m.micro)
	return m.setup.Solver.Prepare(&m.control)
}

// Prepare readies the parameters for a run, and returns its plan. shapes has, by node, those
// of the inputs that may differ from the declared ones.
func (m *Machine) Prepare(shapes map[int]tensor.Shape) (*Plan, error) {
	if m == nil || m.built == nil {
		return nil, errClosed
	}
	if err := m.built.checkWhole(); err != nil {
		return nil, err
	}
	if m.built.outdated() {
		rebuilt, err := newBuild(m.setup)
		if err != nil {
			return nil, err
		}
		old := m.built
		m.built = rebuilt
		if err := old.close(); err != nil {
			return nil, err
		}
	}
	for _, p := range m.setup.Params {
		if err := p.AdoptLet(); err != nil {
			return nil, err
		}
	}
	return m.built.plan(shapes)
}

// Gather brings the sharded weights to every rank.
func (m *Machine) Gather() error {
	if m == nil || m.built == nil {
		return errClosed
	}
	return weights.Gather(m.built.sharded)
}

// execute runs a program. The step that would stop training is traced instead,
// to find the layer to blame, so that ordinary steps pay nothing for it.
func (m *Machine) execute(p *program.Program, results ...backend.Readback) (err error) {
	if m.setup.Solver == nil || !m.setup.Solver.LastChance() || m.firstAffected != "" {
		return p.Run(&m.control, results...)
	}
	if m.firstAffected, err = p.Trace(&m.control); err != nil {
		return err
	}
	return m.built.scope.Heap.ReadAll(results)
}

// Close frees the machine's memory, and lets go of its parameters.
func (m *Machine) Close() error {
	if m == nil || m.built == nil {
		return nil
	}
	built := m.built
	m.built = nil
	return built.close()
}
