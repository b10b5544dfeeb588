package tests

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
)

// anySolver is what optim.AdamW and optim.Muon have in common.
type anySolver interface {
	gorgonia.Solver
	Stats() optim.Stats
	Snapshot(params []*autograd.Param) ([]checkpoint.Tensor, map[string]string, error)
	Restore(file *checkpoint.File, params []*autograd.Param) error
}

// save writes a snapshot, and returns its path.
func (e *env) save(solver anySolver, params []*autograd.Param) string {
	tensors, metadata, err := solver.Snapshot(params)
	require.NoError(e, err)
	return e.write(tensors, metadata)
}

func (e *env) write(tensors []checkpoint.Tensor, metadata map[string]string) string {
	path := filepath.Join(e.TempDir(), "snapshot.safetensors")
	require.NoError(e, checkpoint.Write(path, tensors, metadata))
	return path
}

func restore(path string, solver anySolver, params []*autograd.Param) error {
	file := must(checkpoint.Open(path))
	defer file.Close()
	return solver.Restore(file, params)
}

func (e *env) saved(solver anySolver, params []*autograd.Param) []byte {
	return must(os.ReadFile(e.save(solver, params)))
}

const inputHistory = "layer.weight:history:input,E4M3,length=4,margin=1,recent=false,warmup=false,pow2=false,epsilon=0,hadamard=false"

// trainedLayer takes a layer with every kind of state through some steps, and closes its machine.
func (e *env) trainedLayer(steps int) (*nn.Linear, *optim.AdamW) {
	linear, solver := e.linear("layer", parse("fp8-delayed:margin=1:history=4")), e.adamW(optim.AdamWOptions{Rate: 0.05, Level: optim.O2})
	l := e.usual(linear)
	defer l.useVM(autograd.VMOptions{Solver: solver}).close()
	for range steps {
		l.run()
	}
	return linear, solver
}

// The file is trainedLayer(3), as the first release saved it. It must always load.
func TestSnapshotOfVersion1(t *testing.T) {
	const path = "testdata/snapshot-v1.safetensors"
	on(t, func(e *env) {
		linear, solver := e.trainedLayer(0)
		require.NoError(e, restore(path, solver, linear.Params()))
		l := e.usual(linear)
		l.useVM(autograd.VMOptions{Solver: solver})
		tensors, metadata, err := solver.Snapshot(linear.Params())
		require.NoError(e, err)
		require.Contains(e, metadata, checkpoint.ChecksumKey)
		delete(metadata, checkpoint.ChecksumKey) // all that the first release lacked
		assert.Equal(e, must(os.ReadFile(path)), must(os.ReadFile(e.write(tensors, metadata))), "the machine found each history under its name")
		l.run()
		assert.Equal(e, 4, solver.Stats().Steps)

		file := must(checkpoint.Open(path))
		defer file.Close()
		for name, want := range map[string]checkpoint.Info{
			"layer.weight": {DType: checkpoint.F16, Shape: []int{side, side}}, "layer.bias:v": {DType: checkpoint.F16, Shape: []int{side}},
			"layer.bias:m": {DType: checkpoint.F8E4M3, Shape: []int{side}}, inputHistory: {DType: checkpoint.F32, Shape: []int{6}},
		} {
			info, _ := file.Info(name)
			assert.Equal(e, want, info, name)
		}
	}, onCPU)
}

func TestRestoreRefusesByName(t *testing.T) {
	on(t, func(e *env) {
		source, sourceSolver := e.trainedLayer(3)
		tensors, metadata, err := sourceSolver.Snapshot(source.Params())
		require.NoError(e, err)
		without := func(name string, instead ...checkpoint.Tensor) string {
			kept := slices.DeleteFunc(slices.Clone(tensors), func(t checkpoint.Tensor) bool { return t.Name == name })
			return e.write(append(kept, instead...), metadata)
		}
		replacing := func(name string, values []float32, shape ...int) string {
			return without(name, checkpoint.FromFloat32(name, values, shape...))
		}
		setting := func(key, value string) string {
			changed := maps.Clone(metadata)
			changed[key] = value
			return e.write(tensors, changed)
		}
		linear, solver := e.trainedLayer(1)
		params, whole := linear.Params(), e.write(tensors, metadata)
		before := e.saved(solver, params)
		for message, path := range map[string]string{
			`no tensor "layer.bias"`:                                without("layer.bias"),
			`no tensor "layer.bias:v"`:                              without("layer.bias:v"),
			`no tensor "layer.bias:m:scale"`:                        without("layer.bias:m:scale"),
			`"layer.bias" is F32 [2], but the model needs F16 [16]`: replacing("layer.bias", filled(0, 2), 2),
			`"layer.bias:scale" is damaged`:                         replacing("layer.bias:scale", []float32{nan}),
			"is F32 [5], but the model needs F32 [6]":               replacing(inputHistory, filled(1, 5), 5),
			"its scale is zero":                                     replacing(inputHistory, filled(0, 6), 6),
			"does not name the length":                              replacing("layer.bias:history:x", filled(1, 6), 6),
			"no snapshot":                                           e.write(tensors, nil),
			"format version 2":                                      setting("adamw.version", "2"),
			`level "o3", but the solver of "o2"`:                    setting("adamw.level", "o3"),
			`adamw.steps is "-1"`:                                   setting("adamw.steps", "-1"),
			"adamw.trained":                                         setting("adamw.trained", "["),
		} {
			e.refused(restore(path, solver, params), message)
		}
		e.refused(restore(whole, solver, params[:1]), `"layer.bias", which the model lacks`)
		e.refused(restore(whole, solver, append(source.Params(), params...)), `two parameters are named "layer.weight"`)
		e.refused(restore(whole, solver, []*autograd.Param{nil}), "parameter 0 is nil")
		e.refused(solver.Restore(nil, params), "file is nil")
		closed := must(checkpoint.Open(whole))
		require.NoError(e, closed.Close())
		require.ErrorIs(e, solver.Restore(closed, params), os.ErrClosed)
		assert.Equal(e, before, e.saved(solver, params), "a refusal changed something")

		require.NoError(e, restore(without(inputHistory), solver, params))
		assert.NotContains(e, string(e.saved(solver, params)), inputHistory, "a history that the file lacks starts afresh")
		e.usual(linear).useVM(autograd.VMOptions{Solver: solver})
		e.refused(restore(whole, solver, params), "restore first")
	}, onCPU)
}

func TestSnapshotRefusals(t *testing.T) {
	on(t, func(e *env) {
		linear, solver := e.linear("layer", quant.Recipe{}), e.adamW(optim.AdamWOptions{})
		snapshot := func(params ...*autograd.Param) (write func() error) {
			tensors, metadata, err := solver.Snapshot(params)
			return func() error {
				if err != nil {
					return err
				}
				return checkpoint.Write(filepath.Join(e.TempDir(), "late"), tensors, metadata)
			}
		}
		l := e.usual(linear)
		l.useVM(autograd.VMOptions{Solver: solver, MicroBatches: 2})
		e.refused(snapshot(linear.Weight)(), "also trains layer.bias")
		e.refused(snapshot(linear.Weight, e.linear("layer", quant.Recipe{}).Weight)(), `two parameters are named "layer.weight"`)
		early := snapshot(linear.Params()...)
		l.run()
		e.refused(snapshot(linear.Params()...)(), "a step is under way")
		e.refused(early(), "a step is under way")
		l.run()
		e.refused(early(), "training went on")
		open := snapshot(linear.Params()...)
		l.close()
		e.refused(open(), "has moved")

		g := e.graph()
		stock := g.input("stock", batch(1))
		must(gorgonia.Grad(must(gorgonia.Sum(must(gorgonia.Square(stock)))), stock))
		g.useTape().run()
		require.NoError(e, solver.Step([]gorgonia.ValueGrad{stock}))
		e.refused(snapshot(linear.Params()...)(), "also trains stock")
		require.NoError(e, solver.Close())
		e.refused(snapshot(linear.Params()...)(), "closed")
	}, onCPU)
}

// A parameter's node serves stock ops too, which is how their weights get saved.
func TestSnapshotOfAStockOpsWeight(t *testing.T) {
	on(t, func(e *env) {
		train := func(path string, steps int) (*optim.AdamW, []*autograd.Param) {
			params, solver := []*autograd.Param{e.param("weight", identity(side), side, side)}, e.adamW(optim.AdamWOptions{Rate: 0.05})
			if path != "" {
				require.NoError(e, restore(path, solver, params))
			}
			g := e.graph()
			nodes := g.nodes(params...)
			must(gorgonia.Grad(must(gorgonia.Sum(must(gorgonia.Square(must(gorgonia.Mul(g.input("x", batch(rows)), nodes[0])))))), nodes...))
			g.useTape()
			for range steps {
				g.run()
				require.NoError(e, solver.Step(gorgonia.NodesToValueGrads(nodes)))
			}
			return solver, params
		}
		assert.Equal(e, e.saved(train("", 4)), e.saved(train(e.save(train("", 2)), 2)))
	}, onCPU)
}
