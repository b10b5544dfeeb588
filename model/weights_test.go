package model

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/checkpoint"
)

var small = Config{Layers: 2, Width: 8, Heads: 2, Hidden: 20, Context: 4, Vocabulary: 11, Epsilon: 1e-6}

const storedPrefix, tableName = "transformer.", "wte.weight"

func saveSmall(t *testing.T) (*Model, string) {
	m, err := Source{Config: small}.Build(BuildOptions{Seed: 7})
	require.NoError(t, err)
	return m, save(t, m, SaveOptions{})
}

func TestSavedModelLoadsTheSame(t *testing.T) {
	m, folder := saveSmall(t)
	requireLoads(t, m, folder)
}

// editWeights rewrites a saved model's tensors, which edit gets by their bare names.
func editWeights(t *testing.T, folder, prefix string, edit func(map[string]checkpoint.Tensor)) {
	path, byName := filepath.Join(folder, weightsFile), map[string]checkpoint.Tensor{}
	file, err := checkpoint.Open(path)
	require.NoError(t, err)
	for _, w := range small.weights() {
		values, err := file.Float32(storedPrefix + w.name)
		require.NoError(t, err)
		byName[w.name] = checkpoint.FromFloat32("", values, layoutOf(small).shapeOf(w, w.parts[0])...)
	}
	require.NoError(t, file.Close())
	edit(byName)
	var tensors []checkpoint.Tensor
	for name, tensor := range byName {
		if tensor.Name = name; name != headName {
			tensor.Name = prefix + name
		}
		tensors = append(tensors, tensor)
	}
	require.NoError(t, checkpoint.Write(path, tensors, nil))
}

func TestLoadsTheLayoutsVariants(t *testing.T) {
	for name, edit := range map[string]func(map[string]checkpoint.Tensor){
		"masks": func(all map[string]checkpoint.Tensor) {
			all["h.0.attn.bias"] = checkpoint.Tensor{DType: "BOOL", Shape: []int{1, 1, 4, 4}, Data: make([]byte, 16)}
			all["h.1.attn.bias"] = checkpoint.FromFloat32("", make([]float32, 16), 1, 1, 4, 4)
			all["h.1.attn.masked_bias"] = checkpoint.FromFloat32("", []float32{-1e4})
		},
		"both names": func(all map[string]checkpoint.Tensor) { all[headName] = all[tableName] },
		"head alone": func(all map[string]checkpoint.Tensor) { all[headName] = all[tableName]; delete(all, tableName) },
	} {
		for _, prefix := range []string{"", storedPrefix} {
			t.Run(prefix+name, func(t *testing.T) {
				m, folder := saveSmall(t)
				editWeights(t, folder, prefix, edit)
				requireLoads(t, m, folder)
			})
		}
	}
}

func TestRefusesAnUntiedHead(t *testing.T) {
	_, folder := saveSmall(t)
	editWeights(t, folder, storedPrefix, func(all map[string]checkpoint.Tensor) {
		all[headName] = checkpoint.FromFloat32("", make([]float32, 11*8), 11, 8)
	})
	_, err := find(t, folder)
	assert.ErrorContains(t, err, "untied head")
}

func TestDamagedFiles(t *testing.T) {
	m, folder := saveSmall(t)
	path := filepath.Join(folder, configFile)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	good := string(content)
	for _, c := range []struct{ text, want string }{
		{good[:len(good)/2], "truncated"}, {good + "}", "corrupt"}, {"", "truncated"}, {"[]", "corrupt"}, {"null", "n_layer is missing"},
		{good + strings.Repeat(" ", mostConfigBytes), "oversized"}, {strings.Repeat("[", 1e5), "corrupt"},
	} {
		require.NoError(t, os.WriteFile(path, []byte(c.text), 0o600))
		_, err := find(t, folder)
		require.ErrorContains(t, err, c.want)
	}
	require.NoError(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(good, "\n", "\r\n")), 0o600))
	requireLoads(t, m, folder)
	require.NoError(t, os.Remove(filepath.Join(folder, weightsFile)))
	_, err = find(t, folder)
	assert.ErrorContains(t, err, "has no model.safetensors")
}

func TestDropoutGetsANotice(t *testing.T) {
	_, folder := saveSmall(t)
	editConfig(t, folder, "resid_pdrop", "0.1")
	var notices []string
	_, err := Find(t.Context(), folder, FindOptions{Notify: func(notice string) { notices = append(notices, notice) }})
	require.NoError(t, err)
	assert.True(t, slices.ContainsFunc(notices, func(n string) bool { return strings.Contains(n, "resid_pdrop") }), notices)
}

func TestUnknownSettingsAreNoError(t *testing.T) {
	_, folder := saveSmall(t)
	want, err := find(t, folder)
	require.NoError(t, err)
	// The first two are gpt2-medium's.
	for key, value := range map[string]string{"n_special": "0", "predict_special_tokens": "true", "trained_by": `{"name":"me"}`} {
		editConfig(t, folder, key, value)
	}
	got, err := find(t, folder)
	require.NoError(t, err)
	assert.Equal(t, want.Config, got.Config)
}

func TestRefusesByName(t *testing.T) {
	for _, c := range []struct{ key, value, want string }{
		{"activation_function", `"relu"`, `activation_function = "relu" is not implemented`},
		{"model_type", `"mistral"`, `model_type = "mistral"`},
		{"scale_attn_by_inverse_layer_idx", "true", "scale_attn_by_inverse_layer_idx"},
		{"tie_word_embeddings", "false", "tie_word_embeddings"},
		{"is_causal", "false", "is_causal = false is not implemented"},
		{"quantization_config", `{"quant_method":"fp8"}`, "quantization_config"},
		{"num_hidden_layers", "3", "h.2.ln_1.weight is missing"},
		{"n_embd", `"wide"`, "n_embd"},
		{"n_head", "0", "n_head"},
		{"n_head", "3", "n_head"},
		{"n_layer", "1000000000", "n_layer"},
		{"layer_norm_epsilon", "0", "layer_norm_epsilon"},
		{"n_layer", "3", "h.2.ln_1.weight is missing"},
		{"n_layer", "1", "is no part of the model"},
		{"vocab_size", "16000000", "wte.weight has shape [11 8]"},
	} {
		_, folder := saveSmall(t)
		editConfig(t, folder, c.key, c.value)
		_, err := find(t, folder)
		assert.ErrorContains(t, err, c.want)
	}
}
