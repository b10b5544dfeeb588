package autograd

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/graph"
	"github.com/octocoral-ml/octocoral/internal/host"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
)

// tapeOp is an op's graph.Tape. Its Node is nil for the tape's own additions.
type tapeOp struct {
	*graph.Application
	state *tapeState
}

// tapeState is an op's memory and programs on the stock tape. Inputs from the
// host are copied in, so nothing that the tape later overwrites is ever saved.
// The tape never says when it is done, so the garbage collector frees all this.
type tapeState struct {
	// The backward program has its own scope, as a new gradient replaces it alone.
	scope, backwardScope *program.Scope

	device   *Device
	recorder *lower.Recorder
	control  backend.Control
	call     *lower.Call
	// given holds the device values that the programs read in place, or nil for a
	// host value, which goes to staged. The output's gradient comes last.
	given  []*Value
	staged []backend.Tensor

	forwardProgram, backwardProgram *program.Program
	output                          *Value
	// resident says that the output stays on the device.
	resident  bool
	grads     []*Value
	gradients []gorgonia.Value
}

// guard names the op in an error. It also stops a panic, which on the tape's own
// goroutine would end the process.
func (a *tapeOp) guard(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("internal error: %v", cause)
	}
	if *err != nil {
		a.Drop()
	}
	*err = a.Wrap(*err)
}

// Drop frees the op's memory.
func (a *tapeOp) Drop() {
	if a.state != nil {
		a.state.close()
		a.state = nil
	}
}

// Gradient returns an input's, from the latest Backward.
func (a *tapeOp) Gradient(input int) gorgonia.Value {
	if a.state == nil {
		return nil
	}
	return a.state.gradients[input]
}

// param returns the parameter that an input is, if any.
func (a *tapeOp) param(input int) *weights.Param {
	if a.Node == nil || !a.Inputs[input].IsVar() {
		return nil
	}
	return weights.ParamOf(a.Inputs[input])
}

// close has nobody to report to: a device that fails here fails its next run too.
func (t *tapeState) close() {
	if t.backwardScope != nil {
		_ = t.backwardScope.Close()
	}
	_ = t.scope.Close()
}

// newScope returns a scope that is closed, at the latest, when t is collected.
func (t *tapeState) newScope() *program.Scope {
	scope := program.NewScope(backend.HeapOf(t.device))
	cleanup := runtime.AddCleanup(t, func(scope *program.Scope) { _ = scope.Close() }, scope)
	scope.Defer(func() error { cleanup.Stop(); return nil })
	return scope
}

// Forward runs the op.
func (a *tapeOp) Forward(values []gorgonia.Value) (result gorgonia.Value, err error) {
	defer a.guard(&err)
	for i := range values {
		if param := a.param(i); param != nil {
			if err := param.AdoptLet(); err != nil {
				return nil, err
			}
			values[i] = param.Value() // the Let may have been in another graph
		}
	}
	if a.state == nil || !a.state.reads(0, values) {
		if err := withRoom(func() error { return a.linkForward(values) }); err != nil {
			return nil, err
		}
	}
	t := a.state
	t.control = backend.Control{Draw: t.control.Draw + 1}
	if err := t.run(t.forwardProgram, 0, values); err != nil {
		return nil, err
	}
	if result, err = t.deliver(t.output, t.resident); result == t.output && a.Node != nil {
		err = graph.CheckReaders(a.Node)
	}
	return result, err
}

func (a *tapeOp) linkForward(values []gorgonia.Value) error {
	t := &tapeState{device: a.Device, resident: a.Placement == graph.OnDevice, gradients: make([]gorgonia.Value, len(values))}
	for i, value := range values {
		if v, ok := value.(*Value); ok {
			t.device, t.resident = cmp.Or(t.device, v.device), t.resident || a.Placement == graph.LikeInputs && a.param(i) == nil
		}
	}
	t.device = orDefault(t.device)
	trains := false
	if a.Node != nil {
		g := a.Node.Graph()
		if err := graph.CheckVariables(g); err != nil {
			return err
		}
		// The host has no BF16, so such values stay on the device, unless a stock op needs them.
		trains, t.resident = graph.Trains(g), t.resident || a.Starts == lower.BF16 && !graph.ReadsHalves(g)
	}
	collectIfDoubled(t.device)
	if a.state != nil {
		t.control = a.state.control
		defer a.state.close() // only once the new scope holds the histories
	}
	a.state, t.scope = t, t.newScope()
	t.recorder = lower.NewRecorder(t.scope, lower.Settings{Alone: true})
	t.recorder.Site, t.recorder.Training = a.Name, trains
	inputs := make([]*lower.Operand, len(values))
	for i, value := range values {
		shape, dtype := values[0].Shape(), tensor.Float32
		if a.Node != nil {
			shape, dtype = a.Inputs[i].Shape(), a.Inputs[i].Dtype()
		}
		var err error
		if inputs[i], err = t.admit(value, shape, dtype); err != nil {
			return err
		}
		inputs[i].Param = a.param(i)
	}
	output, call, err := t.recorder.Forward(a.Layer(), inputs...)
	if err != nil {
		return err
	}
	if t.call, t.output = call, t.expose(output); call.Training() {
		t.recorder.PinAll()
	} else {
		t.recorder.UpdateHistories()
	}
	t.forwardProgram = t.scope.Link(false, t.recorder.Builder)[0]
	return t.scope.Err()
}

// Backward computes the wanted gradients.
func (a *tapeOp) Backward(grad gorgonia.Value) (err error) {
	defer a.guard(&err)
	t := a.state
	if t == nil {
		return errors.New("backward ran before forward")
	}
	values := []gorgonia.Value{grad}
	if t.backwardProgram == nil || !t.reads(len(a.Inputs), values) {
		if err := withRoom(func() error { return t.linkBackward(grad) }); err != nil {
			return err
		}
	}
	if err := t.run(t.backwardProgram, len(a.Inputs), values); err != nil {
		return err
	}
	for i, value := range t.grads {
		if value == nil {
			continue
		}
		param := a.param(i)
		if param != nil {
			param.NoteGradient(a.Inputs[i])
		}
		if t.gradients[i], err = t.deliver(value, t.given[i] != nil && param == nil); err != nil {
			return err
		}
	}
	return nil
}

func (t *tapeState) linkBackward(value gorgonia.Value) error {
	inputs := len(t.gradients)
	t.given, t.staged = t.given[:inputs], t.staged[:inputs]
	if t.backwardScope != nil {
		defer t.backwardScope.Close()
	}
	t.backwardScope = t.newScope()
	t.recorder.Continue(t.backwardScope)
	grad, err := t.admit(value, t.output.shape, tensor.Float32)
	if err != nil {
		return err
	}
	t.grads = make([]*Value, inputs)
	for i, o := range t.recorder.Backward(t.call, grad) {
		if o != nil {
			t.grads[i] = t.expose(o)
		}
	}
	t.recorder.UpdateHistories()
	t.backwardProgram = t.backwardScope.Link(false, t.recorder.Builder)[0]
	return t.backwardScope.Err()
}

// reads reports whether the programs were recorded for these values, which are
// the given ones from first on.
func (t *tapeState) reads(first int, values []gorgonia.Value) bool {
	return slices.EqualFunc(t.given[first:][:len(values)], values, func(given *Value, value gorgonia.Value) bool {
		v, _ := value.(*Value)
		return v == given
	})
}

// admit makes a value, of a node with a checked dtype, the next input of the programs.
func (t *tapeState) admit(value gorgonia.Value, shape tensor.Shape, dtype tensor.Dtype) (*lower.Operand, error) {
	v, resident := value.(*Value)
	var staged backend.Tensor
	var data backend.Packed
	if resident {
		if err := v.usableOn(t.device); err != nil {
			return nil, err
		}
		data = v.data
	} else {
		format, _ := graph.FormatOf(dtype)
		rows, cols := lower.Matrix(shape)
		staged = t.recorder.Scope.Place(backend.NewTensor(format, rows, cols), backend.ForActivations)
		data = backend.Plain(staged)
	}
	t.given, t.staged = append(t.given, v), append(t.staged, staged)
	return lower.Leaf(data, shape), nil
}

// expose makes o readable after its program has run.
func (t *tapeState) expose(o *lower.Operand) *Value {
	v := newValue(t.device, t.recorder.Scope, backend.Plain(t.recorder.Expose(o)), o.Shape)
	v.tape = t
	return v
}

func (t *tapeState) run(p *program.Program, first int, values []gorgonia.Value) error {
	for i, value := range values {
		var err error
		if given, staged := t.given[first+i], t.staged[first+i]; given == nil {
			err = host.Send(t.scope.Heap, staged, value, t.recorder.Limits[staged.Buffer])
		} else if err = given.check(); given.poisoned {
			t.control.NonFinite = 1
		}
		if err != nil {
			return err
		}
	}
	return p.Run(&t.control)
}

// deliver returns a result as the tape should see it.
func (t *tapeState) deliver(v *Value, resident bool) (gorgonia.Value, error) {
	if v.poisoned = t.control.NonFinite != 0; resident && !v.IsScalar() {
		return v, nil
	}
	return v.onHost()
}
