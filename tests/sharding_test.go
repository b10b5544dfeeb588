package tests

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/dist"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
)

func TestShardingSavesMemoryAndSendsFP8(t *testing.T) {
	onLowerings(t, func(e *env) {
		stored := func(level optim.Level) (sum int64) {
			for _, bytes := range together(e, 3, func(r rank) int64 {
				s := r.model(parse("fp8")).trainer(autograd.VMOptions{Solver: r.solver(level), Ranks: r})
				for _, k := range only[*backend.Exchange](r.watch(func() { r.steps(s, 0, 1, 1) })) {
					for _, sent := range k.Tensors {
						embedding := sent.Format == quant.BF16 && sent.Cols == width && sent.Rows <= vocabulary
						assert.True(r, sent.Format == quant.E4M3 || sent.Len() <= 2 || embedding, "%v %dx%d", sent.Format, sent.Rows, sent.Cols)
					}
				}
				defer s.close()
				return r.device.Memory().Weights + r.device.Memory().Moments
			}) {
				sum += bytes
			}
			return sum
		}
		// Two of the three ranks keep none of a matrix's five bytes an element.
		const matrices = (vocabulary + tokens + 4*width + 4*width) * width
		assert.EqualValues(e, 2*5*matrices, stored(optim.O2)-stored(optim.O3))
	})
}

func TestShardedWeightsAreReadAfterGather(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, recipe quant.Recipe) {
			train := func(level optim.Level) []float32 {
				return alike(e, together(e, 2, func(r rank) (seen []float32) {
					m := r.model(recipe)
					s := m.trainer(autograd.VMOptions{Solver: r.solver(level), Ranks: r})
					evaluator, table := m.forward(), m.embedding.Table
					evaluator.useVM(autograd.VMOptions{})
					for step := range 3 {
						r.steps(s, step, 1, 1)
						if level == optim.O3 {
							_, readErr := table.Read()
							_, valueErr := table.Value().(*autograd.Value).Download()
							_, buildErr := autograd.NewVM(m.forward().ExprGraph, autograd.VMOptions{})
							for _, err := range []error{readErr, valueErr, buildErr, evaluator.try(), table.Write(normal(1, vocabulary*width))} {
								require.ErrorContains(r, err, "call the training machine's Gather")
							}
						}
						require.NoError(r, s.machine.(*autograd.VM).Gather())
						seen = append(seen, evaluator.losses(9, 1)...)
						require.NoError(r, table.Write(times(0.5, must(table.Read()))))
					}
					return append(seen, weightsOf(m.params())...)
				}))
			}
			e.same("as without sharding", train(optim.O2), train(optim.O3))
		}, "fp8", "fp8-delayed", "fp4")
	})
}

func TestShardedSnapshotResumesUnderOtherRanks(t *testing.T) {
	onDevices(t, func(e *env) {
		e.eachRecipe(func(e *env, recipe quant.Recipe) {
			folder := e.TempDir()
			// leg trains from one file, if it is named, into another, whose bytes it returns.
			leg := func(size int, from string, steps int, to string) []byte {
				together(e, size, func(r rank) bool {
					m, solver := r.model(recipe), r.solver(optim.O3)
					if from != "" {
						file := must(checkpoint.Open(filepath.Join(folder, from)))
						defer file.Close()
						require.NoError(r, solver.Restore(file, m.params()))
					}
					s := m.trainer(autograd.VMOptions{Solver: solver, Ranks: r})
					defer s.close()
					r.steps(s, solver.Stats().Steps, steps, 1)
					tensors, metadata, err := solver.Snapshot(m.params())
					require.NoError(r, err)
					if r.Rank() > 0 {
						return assert.Empty(r, tensors)
					}
					return assert.NoError(r, checkpoint.Write(filepath.Join(folder, to), tensors, metadata))
				})
				return must(os.ReadFile(filepath.Join(folder, to)))
			}
			half := leg(3, "", 2, "half")
			assert.Equal(e, half, leg(2, "half", 0, "passed on"), "other ranks hold the same state")
			assert.Equal(e, leg(3, "", 4, "unbroken"), leg(3, "passed on", 2, "resumed"))
		}, "fp8-delayed", "fp4", "nvfp4")
	})
}

func TestShardsOfALostGroup(t *testing.T) {
	onDevices(t, func(e *env) {
		together(e, 2, func(r rank) bool {
			m, solver := r.model(parse("fp8")), r.solver(optim.O3)
			s := m.backward()
			vm := must(autograd.NewVM(s.ExprGraph, autograd.VMOptions{Solver: solver, Ranks: r}))
			require.NoError(r, vm.RunAll())
			_ = r.link.Fail(errors.New("the cable is out"))
			require.ErrorIs(r, vm.RunAll(), dist.ErrLost)
			require.ErrorIs(r, vm.Close(), dist.ErrLost)
			assert.True(r, math.IsNaN(float64(must(m.embedding.Table.Read())[0])), "old weights must not pass for trained ones")
			_, err := autograd.NewVM(s.ExprGraph, autograd.VMOptions{Solver: solver})
			return assert.ErrorContains(r, err, "the solver's state is sharded")
		})
	})
}

// One rank takes the whole path, inside the captured graph, and has nothing to add.
func TestNCCLWithOneRank(t *testing.T) {
	t.Parallel()
	on(t, func(e *env) {
		group := must(dist.Join(e.Context(), dist.Options{Device: e.device.Name(), Transport: "nccl"}))
		defer func() { assert.NoError(e, group.Close()) }()
		require.Equal(e, "nccl", group.Transport())
		for _, text := range []string{"fp8:reduce-amax=on", "fp8-delayed"} {
			for level := range optim.O3 + 1 {
				train := func(options autograd.VMOptions) []float32 {
					m := e.model(parse(text))
					options.Solver = e.adamW(optim.AdamWOptions{Rate: 0.02, Clip: 1, Level: level})
					s := m.trainer(options)
					losses := s.losses(0, 5)
					s.close()
					return append(losses, weightsOf(m.params())...)
				}
				want := train(autograd.VMOptions{})
				e.same("captured", want, train(autograd.VMOptions{Ranks: group}))
				e.same("not captured", want, train(autograd.VMOptions{Ranks: group, NoCapture: true}))
			}
		}
	}, onGPU)
}
