package model

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/internal/testing/gputest"
	"github.com/octocoral-ml/octocoral/internal/testing/shared"
)

// The reference is a small GPT-2, with the loss and gradients that
// transformers computes for 16 windows of tokens.
func TestMatchesTransformers(t *testing.T) { shared.EachGolden(t, checkMachines) }

func checkMachines(t *testing.T, set shared.Golden) {
	folder := set.Path(t, "gpt2")
	ours := func(g *gorgonia.ExprGraph) (gorgonia.VM, error) { return autograd.NewVM(g, autograd.VMOptions{}) }
	stock := func(g *gorgonia.ExprGraph) (gorgonia.VM, error) { return gorgonia.NewTapeMachine(g), nil }
	t.Run("cpu/VM", func(t *testing.T) { checkGolden(t, folder, nil, ours) })
	t.Run("cpu/TapeMachine", func(t *testing.T) { checkGolden(t, folder, nil, stock) })
	t.Run("gpu/VM", func(t *testing.T) { checkGolden(t, folder, gputest.Open(t), ours) })
	t.Run("gpu/TapeMachine", func(t *testing.T) { checkGolden(t, folder, gputest.Open(t), stock) })
}

func checkGolden(t *testing.T, folder string, device *autograd.Device, newVM func(*gorgonia.ExprGraph) (gorgonia.VM, error)) {
	m, err := Load(t.Context(), folder, BuildOptions{Device: device})
	require.NoError(t, err)

	g := gorgonia.NewGraph()
	features, err := m.Features(goldenWindows(t, g, folder, "ids", 0))
	require.NoError(t, err)
	loss, err := m.head.Loss(features, goldenWindows(t, g, folder, "targets", 1))
	require.NoError(t, err)
	_, err = gorgonia.Grad(loss, autograd.Nodes(g, m.Params()...)...)
	require.NoError(t, err)
	vm, err := newVM(g)
	require.NoError(t, err)
	defer vm.Close()
	require.NoError(t, vm.RunAll())

	var expected struct{ Loss float64 }
	text, err := os.ReadFile(filepath.Join(folder, "expected.json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &expected))
	assert.InDelta(t, expected.Loss, loss.Value().Data(), 1e-4)
	t.Logf("loss %v against %v", loss.Value(), expected.Loss)
	checkGradients(t, m, folder)
}

func checkGradients(t *testing.T, m *Model, folder string) {
	stored := storedWeights{shards: shards{holder: map[string]*checkpoint.File{}}, layout: layoutOf(m.config)}
	require.NoError(t, stored.add(filepath.Join(folder, "gradients.safetensors")))
	defer stored.close()
	require.NoError(t, stored.check(m.config.weights()))
	require.Len(t, m.Params(), len(m.config.weights()))
	worst := 0.0
	for _, w := range m.config.weights() {
		want, err := stored.read(w)
		require.NoError(t, err)
		got, err := m.paramsByName()[w.name].Grad()
		require.NoError(t, err)
		distance := relativeL2(want, got.Data().([]float32))
		assert.LessOrEqual(t, distance, 1e-4, w.name)
		worst = max(worst, distance)
	}
	t.Logf("worst gradient error %.2g", worst)
}

// fixtures are the folders that scripts/make-model-fixtures.py writes.
var fixtures = []string{"llama3", "llama-biased", "qwen2", "qwen3"}

type expectation struct {
	Rows           []Row
	Loss           float64
	Prompt, Greedy []int32
}

func expected(t testing.TB, fixture string) (e expectation) {
	text, err := os.ReadFile(filepath.Join("testdata", fixture, "expected.json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &e))
	return e
}

func onEachDevice(t *testing.T, test func(t *testing.T, device *autograd.Device)) {
	t.Run("cpu", func(t *testing.T) { test(t, nil) })
	t.Run("gpu", func(t *testing.T) { test(t, gputest.Open(t)) })
}

func TestLlamaAndQwenMatchTransformers(t *testing.T) {
	onEachDevice(t, func(t *testing.T, device *autograd.Device) {
		for _, name := range fixtures {
			t.Run(name, func(t *testing.T) {
				folder, want := filepath.Join("testdata", name), expected(t, name)
				m, err := Load(t.Context(), folder, BuildOptions{Device: device})
				require.NoError(t, err)
				greedy, err := m.Generate(t.Context(), want.Prompt, GenerateOptions{Tokens: len(want.Greedy)})
				require.NoError(t, err)
				assert.Equal(t, want.Greedy, greedy)

				// The machine is larger than the rows, so this shows that padding counts for nothing.
				machine := training(t, m, MachineOptions{Batch: 3, Context: 48})
				loss, err := machine.Run(want.Rows...)
				require.NoError(t, err)
				assert.InDelta(t, want.Loss, loss, 1e-4)
				t.Logf("loss %v against %v", loss, want.Loss)
				checkGradients(t, m, folder)
			})
		}
	})
}

// goldenWindows returns 16 windows of 32 tokens, from an offset into an llm.c token file.
func goldenWindows(t *testing.T, g *gorgonia.ExprGraph, folder, name string, offset int) *gorgonia.Node {
	const headerBytes, rows, context = 1024, 16, 32
	file, err := os.ReadFile(filepath.Join(folder, "tokens.bin"))
	require.NoError(t, err)
	tokens := make([]int32, rows*context)
	for i := range tokens {
		tokens[i] = int32(binary.LittleEndian.Uint16(file[headerBytes+2*(i+offset):]))
	}
	return gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(rows, context), tensor.WithBacking(tokens)), gorgonia.WithName(name))
}

func relativeL2(want, got []float32) float64 {
	var distance, length float64
	for i, w := range want {
		distance, length = math.Hypot(distance, float64(got[i]-w)), math.Hypot(length, float64(w))
	}
	return distance / length
}
