package main

import (
	_ "embed"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/testing/gputest"
	"github.com/octocoral-ml/octocoral/nn"
)

func onDevices(t *testing.T, body func(t *testing.T, device string)) {
	t.Run("cpu", func(t *testing.T) { body(t, "cpu") })
	t.Run("cuda", func(t *testing.T) { body(t, gputest.Open(t).Name()) })
}

func vectorsOf(t *testing.T, c command, input string) (vectors [][]float64) {
	t.Helper()
	var out strings.Builder
	require.NoError(t, c.run(t.Context(), strings.NewReader(input), &out))
	for line := range strings.Lines(out.String()) {
		var vector []float64
		require.NoError(t, json.Unmarshal([]byte(line), &vector))
		vectors = append(vectors, vector)
	}
	return vectors
}

// cosine is that of two unit vectors.
func cosine(t *testing.T, a, b []float64) float64 {
	t.Helper()
	var dot, squares float64
	for i := range a {
		dot, squares = dot+a[i]*b[i], squares+b[i]*b[i]
	}
	require.InDelta(t, 1, squares, 1e-5)
	return dot
}

// scripts/minilm.py wrote what is expected.
func TestEmbeddingsMatchTransformers(t *testing.T) {
	folder := os.Getenv("OCTOCORAL_MINILM")
	if folder == "" {
		t.Skip("it needs a download: set OCTOCORAL_MINILM to a folder with sentence-transformers/all-MiniLM-L6-v2")
	}
	text, err := os.ReadFile(filepath.Join("testdata", "expected.json"))
	require.NoError(t, err)
	var expected []struct {
		IDs    json.RawMessage
		Vector []float64
	}
	require.NoError(t, json.Unmarshal(text, &expected))
	var input strings.Builder
	for _, sentence := range expected {
		input.Write(sentence.IDs)
	}
	onDevices(t, func(t *testing.T, device string) {
		for recipe, least := range map[string]float64{"fp32": 0.9999, "bf16": 0.999, "fp8-rowwise": 0.99} {
			vectors, worst := vectorsOf(t, command{Folder: folder, Recipe: recipe, Device: device, Batch: 64}, input.String()), 1.0
			require.Len(t, vectors, len(expected))
			for i, sentence := range expected {
				worst = min(worst, cosine(t, sentence.Vector, vectors[i]))
			}
			t.Logf("%s: the least cosine is %.6f", recipe, worst)
			assert.GreaterOrEqual(t, worst, least, recipe)
		}
	})
}

const smallConfig = `{"model_type": "bert", "hidden_act": "gelu", "vocab_size": 50, "max_position_embeddings": 20, "type_vocab_size": 2,
	"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2, "num_hidden_layers": 2}`

// smallModel writes one with random weights.
func smallModel(t *testing.T) (folder string) {
	t.Helper()
	folder = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "config.json"), []byte(smallConfig), 0o600))
	c, err := readConfig(filepath.Join(folder, "config.json"))
	require.NoError(t, err)
	e, err := newEncoder(c, nn.Options{})
	require.NoError(t, err)
	for _, p := range e.params {
		values := make([]float32, p.Shape().TotalSize())
		nn.Normal(0.3, 1)(p.Name(), values)
		require.NoError(t, p.Write(values))
	}
	require.NoError(t, nn.SaveWeights(filepath.Join(folder, "model.safetensors"), e.params))
	return folder
}

func TestASentenceOwesNothingToItsBatch(t *testing.T) {
	const sentences = "[1, 2, 3]\n[4]\n[5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21]\n"
	onDevices(t, func(t *testing.T, device string) {
		c := command{Folder: smallModel(t), Recipe: "fp32", Device: device, Batch: 3}
		together := vectorsOf(t, c, sentences)
		c.Batch = 1
		for i, alone := range vectorsOf(t, c, "\uFEFF"+strings.ReplaceAll(sentences, "\n", "\r\n\r\n")) {
			assert.InDeltaSlice(t, alone, together[i], 1e-5)
		}
		assert.Less(t, cosine(t, together[0], together[1]), 0.9999)
	})
}

func TestBadInputIsRefused(t *testing.T) {
	c := command{Folder: smallModel(t), Recipe: "fp32", Device: "cpu", Batch: 2}
	refused := func(input, message string) {
		t.Helper()
		require.ErrorContains(t, c.run(t.Context(), strings.NewReader(input), new(strings.Builder)), message)
	}
	refused("[1] [2] hello", "sentence 3, which must be a JSON array")
	refused("[]", "it has 0 tokens")
	refused("[1, 50]", "the vocabulary has 50")
	for from, to := range map[string]string{`"gelu"`: `"relu"`, `"num_attention_heads": 2`: `"num_attention_heads": 5`, `96`: `0`} {
		require.NoError(t, os.WriteFile(filepath.Join(c.Folder, "config.json"), []byte(strings.Replace(smallConfig, from, to, 1)), 0o600))
		refused("[1]", strings.Trim(to[strings.LastIndex(to, " ")+1:], `"`))
	}
}

func TestTheModelIsShort(t *testing.T) { assert.Less(t, strings.Count(modelSource, "\n"), 150) }

//go:embed model.go
var modelSource string
