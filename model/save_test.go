package model

import (
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/tokenizer"
)

func TestSavingOverShardsLeavesOneModel(t *testing.T) {
	folder := copyOf(t, "llama3")
	m := load(t, folder)
	require.NoError(t, m.Save(folder, SaveOptions{}))
	requireLoads(t, m, folder)
	left, err := filepath.Glob(filepath.Join(folder, "model*"))
	require.NoError(t, err)
	assert.Equal(t, []string{filepath.Join(folder, weightsFile)}, left)
}

func TestExportsReadBackAsTheReferenceQuantizerRounds(t *testing.T) {
	for _, fixture := range fixtures {
		m := load(t, "testdata/"+fixture)
		for _, options := range []SaveOptions{{Format: BF16}, {Format: FP8}, {Format: NVFP4}, {Format: FP8, PackHead: true}, {Format: NVFP4, PackHead: true}} {
			back := load(t, save(t, m, options))
			original, got := weightsOf(t, m), weightsOf(t, back)
			for _, w := range m.config.weights() {
				spec := quant.Spec{Format: quant.BF16}
				if w.role == linearMatrix && options.Format != BF16 || w.role == table && options.PackHead {
					spec = packedSpecs[options.Format]
				}
				want := numeric.Quantize(original[w.name], w.rows(), max(w.cols, 1), spec, numeric.State{}).Dequantize()
				if spec.Format == quant.E4M3 {
					want = roundRows(original[w.name], w.cols)
				}
				// NVFP4's files divide by the global scale, where the reference multiplies by its inverse.
				require.InDeltaSlice(t, want, got[w.name], 2e-7, "%s, %v: %s", fixture, options, w.name)
			}
			// Once it is decoded, it is a model like any other.
			plain := save(t, back, SaveOptions{})
			requireLoads(t, back, plain)
			assert.NotContains(t, readJSON(t, filepath.Join(plain, configFile)), packingKey)
		}
	}
}

func roundRows(values []float32, cols int) (rounded []float32) {
	for row := range slices.Chunk(values, cols) {
		scale := quant.BF16.Round(numeric.Amax(row) / 448)
		for _, value := range row {
			rounded = append(rounded, quant.E4M3.Round(value/scale)*scale)
		}
	}
	return rounded
}

func TestFP8NeitherMagnifiesNorLosesALightTuning(t *testing.T) {
	const rows, cols, size = 1024, 512, 2e-4 // a fifth of BF16's step at 0.2
	random := rand.New(rand.NewPCG(1, 2))
	base, tuned := make([]float32, rows*cols), make([]float32, rows*cols)
	for i := range base {
		base[i] = quant.BF16.Round(0.2 * float32(random.NormFloat64()))
		tuned[i] = base[i] + size*float32(1-2*random.IntN(2))
	}
	q, err := quantizeFP8(tuned, cols)
	require.NoError(t, err)
	kept := 0.0 // the slope of the stored change over the true one
	for i, code := range q.Codes {
		kept += float64((quant.E4M3.Decode(uint32(code))*q.BlockScales[i/cols]-base[i])*(tuned[i]-base[i])) / (size * size * rows * cols)
	}
	assert.InDelta(t, 1, kept, 0.2)
}

func TestPackedTensorsAreCompressedTensors(t *testing.T) {
	const attention = "model.layers.1.self_attn."
	m := load(t, "testdata/qwen2")
	open := func(format Format) *checkpoint.File {
		file, err := checkpoint.Open(filepath.Join(save(t, m, SaveOptions{Format: format}), weightsFile))
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, file.Close()) })
		return file
	}
	fp8, nvfp4 := open(FP8), open(NVFP4)
	for file, tensors := range map[*checkpoint.File]map[string]checkpoint.Info{
		fp8: {"weight": {DType: "F8_E4M3", Shape: []int{16, 32}}, "weight_scale": {DType: "F32", Shape: []int{16, 1}}, "bias": {DType: "BF16", Shape: []int{16}}},
		nvfp4: {
			"weight_packed": {DType: "U8", Shape: []int{16, 16}}, "weight_scale": {DType: "F8_E4M3", Shape: []int{16, 2}},
			"weight_global_scale": {DType: "F32", Shape: []int{1}},
		},
	} {
		for name, want := range tensors {
			got, _ := file.Info(attention + "k_proj." + name)
			assert.Equal(t, want, got, name)
		}
	}
	amax := numeric.Amax(weightsOf(t, m)["layers.1.self_attn.qkv_proj.weight"])
	for _, layer := range []string{"q_proj", "k_proj", "v_proj"} {
		global, err := nvfp4.Float32(attention + layer + ".weight_global_scale")
		require.NoError(t, err)
		assert.Equal(t, []float32{2688 / amax}, global)
	}
}

func TestSaveRefusesBeforeItWrites(t *testing.T) {
	gpt2, _ := saveSmall(t)
	odd, err := Source{Config: Config{Architecture: Llama, Layers: 1, Width: 8, Heads: 2, Hidden: 16, Context: 4, Vocabulary: 8}}.Build(BuildOptions{})
	require.NoError(t, err)
	broken := load(t, "testdata/qwen2")
	weight := weightsOf(t, broken)[broken.linears[5].Weight.Name()]
	weight[3] = float32(math.Inf(1))
	require.NoError(t, broken.linears[5].Weight.Write(weight))
	for _, c := range []struct {
		m       *Model
		options SaveOptions
		want    string
	}{
		{gpt2, SaveOptions{Format: FP8}, "Llama-style"}, {odd, SaveOptions{Format: NVFP4}, "blocks of 16"},
		{odd, SaveOptions{Format: "int4"}, "unknown format"}, {odd, SaveOptions{Format: BF16, PackHead: true}, "packs nothing"},
		{broken, SaveOptions{Format: FP8}, "layers.1.self_attn.o_proj.weight holds NaN or Inf"},
	} {
		folder := filepath.Join(t.TempDir(), "out")
		require.ErrorContains(t, c.m.Save(folder, c.options), c.want)
		assert.NoDirExists(t, folder)
	}
}

func TestAFoldersTokensStayItsOwn(t *testing.T) {
	folder := copyOf(t, "qwen2")
	_, err := load(t, folder).Tokenizer()
	require.ErrorIs(t, err, tokenizer.ErrNoFiles)

	// Even a tokenizer that is refused goes with its model.
	require.NoError(t, os.WriteFile(filepath.Join(folder, "tokenizer.model"), []byte("pieces"), 0o600))
	editConfig(t, folder, "eos_token_id", "[7,9]")
	editConfig(t, folder, "trained_by", `"me"`)
	m, out := load(t, folder), save(t, load(t, "llama-tiny"), SaveOptions{})
	require.FileExists(t, filepath.Join(out, "tokenizer.json"))
	require.NoError(t, m.Save(out, SaveOptions{Format: FP8}))
	assert.NoFileExists(t, filepath.Join(out, "tokenizer.json"))
	assert.FileExists(t, filepath.Join(out, generationFile))
	assert.Equal(t, `"me"`, readJSON(t, filepath.Join(out, configFile)).shown("trained_by"))
	source, err := find(t, out)
	require.NoError(t, err)
	assert.Equal(t, []int32{7, 9}, source.EndTokens())
	_, err = source.Tokenizer()
	assert.ErrorContains(t, err, "SentencePiece")
}

func TestABorrowedTokenizer(t *testing.T) {
	folder := t.TempDir()
	require.NoError(t, tokenizer.GPT2().Save(folder))
	source, err := Find(t.Context(), "llama-tiny", FindOptions{Tokenizer: folder})
	require.NoError(t, err)
	_, err = source.Tokenizer()
	require.ErrorContains(t, err, "50257 tokens, but the model's vocabulary only 256")

	source.Config.Layers, source.Config.Width, source.Config.Vocabulary = 1, 8, 50304
	m, err := source.Build(BuildOptions{})
	require.NoError(t, err)
	out := save(t, m, SaveOptions{})
	assert.Equal(t, "50256", readJSON(t, filepath.Join(out, configFile)).shown("eos_token_id"))
	own, err := load(t, out).Tokenizer()
	require.NoError(t, err)
	assert.Equal(t, []int32{15496, 11, 995}, own.Encode("Hello, world"))

	_, err = Find(t.Context(), "llama-tiny", FindOptions{Tokenizer: t.TempDir()})
	assert.ErrorIs(t, err, tokenizer.ErrNoFiles)
}
