package tests

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/optim"
)

// notEmbedding picks every matrix but the embeddings of a model.
func notEmbedding(name string, _ []int) bool {
	return !strings.HasPrefix(name, "tokens") && !strings.HasPrefix(name, "positions")
}

func (e *env) muon(options optim.AdamWOptions) *optim.Muon {
	return e.muonWith(optim.MuonOptions{AdamWOptions: options, Match: notEmbedding})
}

func (e *env) muonWith(options optim.MuonOptions) *optim.Muon {
	solver := must(optim.NewMuon(options))
	e.Cleanup(func() { assert.NoError(e, solver.Close()) })
	return solver
}

// torchMatrix is one matrix of the file that scripts/make-muon-fixture.py writes and explains.
type torchMatrix struct {
	*autograd.Param
	weights, grads [][]float32
	noise          []float32
}

var torchOptions = optim.AdamWOptions{Rate: 0.02, WeightDecay: 0.1}

func (e *env) torchMatrices() (matrices []torchMatrix, params []*autograd.Param) {
	file := must(checkpoint.Open("testdata/muon.safetensors"))
	defer file.Close()
	for _, key := range file.Names() {
		if name, ok := strings.CutSuffix(key, ".weights"); ok {
			info, _ := file.Info(key)
			bySteps := func(suffix string) [][]float32 {
				return slices.Collect(slices.Chunk(must(file.Float32(name+suffix)), info.Shape[1]*info.Shape[2]))
			}
			m := torchMatrix{weights: bySteps(".weights"), grads: bySteps(".grads"), noise: must(file.Float32(name + ".noise"))}
			m.Param = e.param(name, slices.Clone(m.weights[0]), info.Shape[1:]...)
			matrices, params = append(matrices, m), append(params, m.Param)
		}
	}
	require.Len(e, matrices, 8)
	return matrices, params
}

func change(before, after []float32) []float32 {
	moved := slices.Clone(after)
	for i := range moved {
		moved[i] -= before[i]
	}
	return moved
}

// checkAgainstTorch takes the fixture's steps, and returns the last weights. Two results that
// are each BF16's error away from the exact one may be twice that apart.
func (e *env) checkAgainstTorch(start func(*graph, *optim.Muon, []*autograd.Param) (finish func() error)) []float32 {
	matrices, params := e.torchMatrices()
	g, grads := e.fed(params...)
	finish := start(g, e.muon(torchOptions), params)
	for step := range matrices[0].grads {
		var before [][]float32
		for i, m := range matrices {
			g.let(grads[i], m.grads[step])
			before = append(before, must(m.Read()))
		}
		g.run()
		require.NoError(e, finish())
		for i, m := range matrices {
			distance := relativeError(change(m.weights[step], m.weights[step+1]), change(before[i], must(m.Read())))
			assert.LessOrEqual(e, distance, 2*float64(m.noise[step]), "%s, step %d", m.Name(), step)
		}
	}
	return weightsOf(params)
}

func inMachine(g *graph, solver *optim.Muon, _ []*autograd.Param) func() error {
	g.useVM(autograd.VMOptions{Solver: solver})
	return func() error { return nil }
}

func TestMuonMatchesTorch(t *testing.T) {
	stepAll := func(solver *optim.Muon, g *graph, params []*autograd.Param) func() error {
		return func() error { return solver.Step(gorgonia.NodesToValueGrads(g.nodes(params...))) }
	}
	evenIfShort(t, func(e *env) {
		want := e.checkAgainstTorch(inMachine)
		e.same("as the mean of two micro-batches", want, e.checkAgainstTorch(func(g *graph, solver *optim.Muon, _ []*autograd.Param) func() error {
			return g.useVM(autograd.VMOptions{Solver: solver, MicroBatches: 2, NoCapture: true}).try
		}))
		e.same("after the machine", want, e.checkAgainstTorch(func(g *graph, solver *optim.Muon, params []*autograd.Param) func() error {
			return stepAll(solver, g.useVM(autograd.VMOptions{}), params)
		}))
		e.checkAgainstTorch(func(g *graph, solver *optim.Muon, params []*autograd.Param) func() error {
			return stepAll(solver, g.useTape(), params)
		})
	})
}

func TestMuonTakesEachPartOfASplitMatrixAlone(t *testing.T) {
	const cols = 24
	parts := []int{40, 3, 16}
	onDevices(t, func(e *env) {
		train := func(split []int, sizes ...int) []float32 {
			var params []*autograd.Param
			for i, rows := range sizes {
				params = append(params, e.param(strings.Repeat("w", i+1), filled(0, rows*cols), rows, cols))
			}
			g, grads := e.fed(params...)
			g.useVM(autograd.VMOptions{Solver: e.muonWith(optim.MuonOptions{Match: notEmbedding, Split: func(string, []int) []int { return split }})})
			for step := range 3 {
				all := normal(uint64(step), 59*cols)
				for i, rows := range sizes {
					g.let(grads[i], all[:rows*cols])
					all = all[rows*cols:]
				}
				g.run()
			}
			return weightsOf(params)
		}
		apart := train(nil, parts...)
		e.same("the weights", apart, train(parts, 59))
		assert.Greater(e, relativeError(apart, train(nil, 59)), 0.1, "a whole matrix moves otherwise")
	})
}

func TestMuonWorksInBoundedGroups(t *testing.T) {
	defer func(old int) { program.ChunkElements = old }(program.ChunkElements)
	program.ChunkElements = 8 * 1024 // groups of 1,024 elements
	alone(t, func(e *env) {
		e.checkAgainstTorch(inMachine)
		arena := func(count int) int64 {
			e := newEnv(e.T, e.kind, e.spy.Engine)
			var params []*autograd.Param
			for i := range count {
				params = append(params, e.param(strings.Repeat("w", i+1), normal(1, 16*32), 16, 32))
			}
			g, _ := e.fed(params...)
			g.useVM(autograd.VMOptions{})
			without := e.device.Memory().Activations
			g.close()
			assert.Len(e, only[*backend.Muon](e.watch(g.useVM(autograd.VMOptions{Solver: e.muon(torchOptions)}).run)), count/2)
			return e.device.Memory().Activations - without
		}
		assert.LessOrEqual(e, arena(20), int64(8*1024))
	})
}

// All but the hidden matrices get AdamW's very bits, and groups, the schedule and clipping reach both rules.
func TestMuonSharesAdamWsOptions(t *testing.T) {
	options := optim.AdamWOptions{
		Rate: 0.05, Schedule: optim.WarmupCosine(2, 4, 0.1), WeightDecay: 0.3, Clip: 5,
		Groups: []optim.Group{{Match: func(name string, _ []int) bool { return name == "slow" }, RateScale: 0.25}},
	}
	onDevices(t, func(e *env) {
		train := func(solver gorgonia.Solver, sizes ...float32) (hidden, slow, others []float32) {
			params := []*autograd.Param{
				e.param("hidden", filled(1, 35), 5, 7), e.param("slow", filled(1, 35), 5, 7),
				e.param("tokens", normal(1, 35), 5, 7), e.param("gain", normal(2, 35), 35), e.param("cube", normal(3, 35), 5, 1, 7),
			}
			g, grads := e.fed(params...)
			g.useVM(autograd.VMOptions{Solver: solver})
			for step, size := range sizes {
				for _, grad := range grads {
					g.let(grad, times(size, normal(uint64(step), 35)))
				}
				g.run()
			}
			return must(params[0].Read()), must(params[1].Read()), weightsOf(params[2:])
		}
		_, _, want := train(e.adamW(options), 1, 0.1, 3)
		hidden, _, others := train(e.muon(options), 1, 0.1, 3)
		e.same("the other parameters", want, others)

		clipped, _, _ := train(e.muon(options), 64, 0.1, 1024)
		assert.Less(e, relativeError(change(filled(1, 35), hidden), change(filled(1, 35), clipped)), 0.03, "clipping hides a large gradient's size")
		forgetful, _, _ := train(e.muonWith(optim.MuonOptions{AdamWOptions: options, Match: notEmbedding, Momentum: 0.1}), 1, 0.1, 3)
		assert.Greater(e, relativeError(change(filled(1, 35), hidden), change(filled(1, 35), forgetful)), 0.1, "the momentum counts")

		hidden, slow, _ := train(e.muon(options), 1)
		const rate = 0.05 / 2
		e.near("a quarter of the move, and no decay", times(0.25, change(filled(1-rate*0.3, 35), hidden)), change(filled(1, 35), slow), 0x1p-22)
		// Every singular value ends between 0.68 and 1.21.
		size := relativeError(filled(1, 35), slow) / (0.25 * rate * 0.2)
		assert.InDelta(e, 0.945, size, 0.265, "the update's root mean square, over 0.2 times the rate")
	})
}

func TestMuonRefusesByName(t *testing.T) {
	on(t, func(e *env) {
		e.refused(failure(optim.NewMuon(optim.MuonOptions{})), "no Match function")
		e.refused(failure(optim.NewMuon(optim.MuonOptions{Match: notEmbedding, Momentum: 1})), "the momentum is 1, but must be in [0, 1)")
		e.refused(failure(optim.NewMuon(optim.MuonOptions{Match: notEmbedding, AdamWOptions: optim.AdamWOptions{Rate: -1}})), "learning rate is -1")
		e.refused(new(optim.Muon).Step(nil), "did not come from NewAdamW or NewMuon")

		only := func(prefix string) *optim.Muon {
			return e.muonWith(optim.MuonOptions{Match: func(name string, _ []int) bool { return strings.HasPrefix(name, prefix) }})
		}
		m := e.model(parse("fp8"))
		e.refused(m.backward().vmError(autograd.VMOptions{Solver: only("norm")}), "Muon's Match picks none of the matrices")

		uneven := e.muonWith(optim.MuonOptions{Match: notEmbedding, Split: func(_ string, shape []int) []int { return []int{shape[0], 1} }})
		e.refused(m.backward().vmError(autograd.VMOptions{Solver: uneven}), "give numbers above 0 that add up to its")

		saved := func(solver anySolver) string {
			s := m.trainer(autograd.VMOptions{Solver: solver})
			defer s.close()
			s.losses(0, 1)
			return e.save(solver, m.params())
		}
		byAdamW, byMuon := saved(e.adamW(optim.AdamWOptions{})), saved(only("mlp"))
		before := weightsOf(m.params())
		e.refused(restore(byAdamW, only("mlp"), m.params()), "the snapshot is AdamW's, but the solver is Muon")
		e.refused(restore(byMuon, e.adamW(optim.AdamWOptions{}), m.params()), "the snapshot is Muon's, but the solver is AdamW")
		e.refused(restore(byMuon, only("attention"), m.params()), "to Muon, but the snapshot did not")
		e.refused(restore(byMuon, only("nothing"), m.params()), "to AdamW, but the snapshot did not")
		e.same("the weights", before, weightsOf(m.params()))

		prefix := "mlp"
		fickle := e.muonWith(optim.MuonOptions{Match: func(name string, _ []int) bool { return strings.HasPrefix(name, prefix) }})
		saved(fickle)
		prefix = "attention"
		e.refused(m.backward().vmError(autograd.VMOptions{Solver: fickle}), "the same answer every time")
	}, onCPU)
}
