package model

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/decode"
	"github.com/octocoral-ml/octocoral/internal/reference"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

var (
	smallGPT2  = Config{Layers: 2, Width: 48, Heads: 3, Hidden: 96, Context: 40, Vocabulary: 96}
	smallLlama = llamaSize(2, 128, 2, 1, 192, 150, 96)
)

func named(t *testing.T, name string) quant.Recipe {
	r, err := recipe.Named(name)
	require.NoError(t, err)
	return r
}

func someText(length int, seed uint64) []int32 {
	random, text := rand.New(rand.NewPCG(seed, 7)), make([]int32, length)
	for i := range text {
		text[i] = random.Int32N(96)
	}
	return text
}

// lively returns a model whose every weight matters, as an untrained one's biases and attention hardly do.
func lively(t *testing.T, c Config) *Model {
	m, err := Source{Config: c}.Build(BuildOptions{})
	require.NoError(t, err)
	random := rand.New(rand.NewPCG(1, 1))
	for _, p := range m.Params() {
		values, err := p.Read()
		require.NoError(t, err)
		for i := range values {
			values[i] += float32(0.1 * random.NormFloat64())
		}
		require.NoError(t, p.Write(values))
	}
	return m
}

func exported(t *testing.T, format Format) (folder string) {
	return save(t, lively(t, smallLlama), SaveOptions{Format: format, PackHead: format == FP8 || format == NVFP4})
}

func generatorOf(t *testing.T, folder string, device *autograd.Device) *Generator {
	source, err := find(t, folder)
	require.NoError(t, err)
	g, err := source.NewGenerator(BuildOptions{Device: device})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, g.Close()) })
	return g
}

// uncached returns the logits at every position, from one pass of the model's own graph.
func uncached(t *testing.T, m *Model, text []int32) []float32 {
	g := gorgonia.NewGraph()
	features, err := m.Features(input(g, "ids", text, 1))
	require.NoError(t, err)
	logits, err := m.Logits(features)
	require.NoError(t, err)
	vm, err := autograd.NewVM(g, autograd.VMOptions{})
	require.NoError(t, err)
	defer vm.Close()
	require.NoError(t, vm.RunAll())
	values, err := logits.Value().(*autograd.Value).Download()
	require.NoError(t, err)
	return values.Float32s()
}

// requireCachedMatch takes one slot a token at a time, in a cache that has to grow, while the other reads prompts.
func requireCachedMatch(t *testing.T, m *Model, g *Generator, tolerance float64) {
	text, v := someText(m.config.Context, 1), m.config.Vocabulary
	want, worst := uncached(t, m, text), 0.0
	var c chooser
	check := func(length int, logits *decode.Logits, row int) {
		got, err := logits.Row(row)
		require.NoError(t, err)
		o := GenerateOptions{Temperature: 2, TopK: 40}
		fromAll, allErr := c.choose(got, &o, rand.New(rand.NewPCG(uint64(length), 0)))
		drawn, err := c.draw(logits, row, &o, rand.New(rand.NewPCG(uint64(length), 0)))
		require.NoError(t, errors.Join(allErr, err))
		require.Equal(t, fromAll, drawn)
		distance := relativeL2(want[(length-1)*v:][:v], got)
		require.Less(t, distance, tolerance, "after %d tokens", length)
		worst = max(worst, distance)
	}
	s := g.network.NewSession(2)
	defer s.Close()
	for length := 1; length <= len(text); length++ {
		if length > s.Capacity() {
			require.NoError(t, s.Grow(min(length+20, len(text))))
		}
		if !g.network.NoSteps {
			logits, err := s.Step([]int32{1, int32(length)}, []int32{0, text[length-1]})
			require.NoError(t, err)
			check(length, logits, 1)
		}
		if length%23 == 20 || length == len(text) {
			logits, err := s.Read(t.Context(), 0, text[:length])
			require.NoError(t, err)
			check(length, logits, 0)
		}
	}
	t.Logf("the logits differ by %.2g at most", worst)
}

func TestCachedLogitsMatchAnUncachedPass(t *testing.T) {
	defer func(tokens int) { decode.PassTokens = tokens }(decode.PassTokens)
	decode.PassTokens = 30
	gpt2 := lively(t, smallGPT2)
	folders := map[string]string{
		"gpt2": save(t, gpt2, SaveOptions{}), "gpt2 in bf16": save(t, gpt2, SaveOptions{Format: BF16}),
		"bf16": exported(t, BF16), "fp8": exported(t, FP8), "nvfp4": exported(t, NVFP4),
		"fp8 but the head": save(t, lively(t, smallLlama), SaveOptions{Format: FP8}),
	}
	for _, fixture := range []string{"llama-biased", "llama3", "qwen2", "qwen3"} {
		folders[fixture] = filepath.Join("testdata", fixture)
	}
	onEachDevice(t, func(t *testing.T, device *autograd.Device) {
		build := func(t *testing.T, name, precision string) *Model {
			m, err := Load(t.Context(), folders[name], BuildOptions{Device: device, Recipe: named(t, precision)})
			require.NoError(t, err)
			return m
		}
		for name, folder := range folders {
			t.Run(name, func(t *testing.T) {
				requireCachedMatch(t, build(t, name, "fp32"), generatorOf(t, folder, device), 1e-5)
			})
		}
		// A last bit can tip an element into the next code, and a scale depends on the rows that share it. So under
		// a recipe, two passes may differ as two roundings of the FP32 pass do: by √2 times what one does.
		underRecipe := func(name, precision string) {
			t.Run(name+" under "+precision, func(t *testing.T) {
				m, rounding := build(t, name, precision), 1e-5
				if precision == "fp8" {
					m.SetHeadPrecision(new(named(t, "fp8")))
				}
				text, v := someText(m.config.Context, 1), m.config.Vocabulary
				exact, rounded := uncached(t, build(t, name, "fp32"), text), uncached(t, m, text)
				for at := 0; at < len(exact); at += v {
					rounding = max(rounding, relativeL2(exact[at:][:v], rounded[at:][:v]))
				}
				g, err := m.NewGenerator()
				require.NoError(t, err)
				requireCachedMatch(t, m, g, math.Sqrt2*rounding)
				require.NoError(t, g.Close())
			})
		}
		for _, precision := range recipe.Names() {
			underRecipe("gpt2", precision)
		}
		underRecipe("qwen3", "bf16")
		underRecipe("bf16", "fp8-rowwise")
	})
}

// The reference engine gets the kernels that a GPU would: chains, and the search for the largest logits.
func TestCachedLogitsAsOnAGPU(t *testing.T) {
	device := backend.NewDevice(reference.Engine{Capabilities: backend.Info{Name: "hopper", FP8: true, ScaledFP8: true, BF16: true}})
	folder := filepath.Join("testdata", "qwen3")
	requireCachedMatch(t, load(t, folder), generatorOf(t, folder, device), 1e-5)
}

// editTensor changes one tensor's bytes in a folder's weights.
func editTensor(t *testing.T, folder, name string, change func(data []byte)) {
	path := filepath.Join(folder, weightsFile)
	file, err := checkpoint.Open(path)
	require.NoError(t, err)
	var tensors []checkpoint.Tensor
	for _, each := range file.Names() {
		info, _ := file.Info(each)
		data, err := file.Bytes(each)
		require.NoError(t, err)
		if tensors = append(tensors, checkpoint.Tensor{Name: each, DType: info.DType, Shape: info.Shape, Data: data}); each == name {
			change(data)
		}
	}
	require.NoError(t, errors.Join(file.Close(), checkpoint.Write(path, tensors, nil)))
}

func TestOddPackedFiles(t *testing.T) {
	const keys = "model.layers.1.self_attn.k_proj.weight"
	folder := exported(t, NVFP4)
	editTensor(t, folder, keys+globalSuffix, func(data []byte) { data[2] ^= 0x40 }) // no longer that of q and v
	requireCachedMatch(t, load(t, folder), generatorOf(t, folder, nil), 1e-5)

	for format, name := range map[Format]string{FP8: keys, NVFP4: keys + scaleSuffix} {
		folder = exported(t, format)
		editTensor(t, folder, name, func(data []byte) { data[5] = 0xFF })
		source, err := find(t, folder)
		require.NoError(t, err)
		_, err = source.NewGenerator(BuildOptions{})
		require.ErrorContains(t, err, name+": it holds NaN")
	}
}

func TestPackedWeightsAreNeverWidened(t *testing.T) {
	m, err := Source{Config: llamaSize(2, 256, 4, 2, 1024, 64, 8192)}.Build(BuildOptions{})
	require.NoError(t, err)
	for _, format := range []Format{BF16, FP8, NVFP4} {
		folder := save(t, m, SaveOptions{Format: format, PackHead: format != BF16})
		file, err := os.Stat(filepath.Join(folder, weightsFile))
		require.NoError(t, err)
		device, err := autograd.Open("cpu")
		require.NoError(t, err)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err = generatorOf(t, folder, device).Generate(t.Context(), []int32{1, 2, 3}, GenerateOptions{Tokens: 40, Temperature: 1})
		require.NoError(t, err)
		runtime.ReadMemStats(&after)
		held := device.Memory()
		assert.InEpsilon(t, file.Size(), held.Weights+held.Copies+held.Scales, 0.01, format)
		assert.Less(t, int64(after.TotalAlloc-before.TotalAlloc), file.Size()+4<<20, "all that %s allocates", format)
	}
}
