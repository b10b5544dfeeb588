package model

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOlderKeysMeanTheSame(t *testing.T) {
	folder := copyOf(t, "llama3")
	for key, value := range map[string]string{
		"rope_parameters": "", "dtype": "", "head_dim": "", "torch_dtype": `"bfloat16"`, "is_llama_config": "true", "rope_theta": "500",
		"rope_scaling": `{"type":"llama3","factor":8,"low_freq_factor":1,"high_freq_factor":4,"original_max_position_embeddings":48}`,
	} {
		editConfig(t, folder, key, value)
	}
	requireLoads(t, load(t, "testdata/llama3"), folder)

	folder = copyOf(t, "qwen2")
	editConfig(t, folder, "sliding_window", "4") // it counts only under use_sliding_window
	requireLoads(t, load(t, "testdata/qwen2"), folder)
}

func TestAnUntrainedModelsSettingsReadBack(t *testing.T) {
	for _, fixture := range fixtures {
		m, err := Source{Config: load(t, "testdata/"+fixture).Config()}.Build(BuildOptions{})
		require.NoError(t, err)
		requireLoads(t, m, save(t, m, SaveOptions{}))
	}
}

func TestLlamaAndQwenRefuseByName(t *testing.T) {
	for _, c := range []struct{ fixture, key, value, want string }{
		{"qwen3", "model_type", `"qwen3_moe"`, `model_type = "qwen3_moe" is not implemented`},
		{"qwen2", "use_sliding_window", "true", "use_sliding_window = true is not implemented"},
		{"qwen3", "layer_types", `["full_attention","sliding_attention"]`, `"sliding_attention"`},
		{"qwen2", "rope_scaling", `{"type":"yarn","factor":4}`, `rope_type = "yarn" is not implemented`},
		{"qwen2", "rope_parameters", `{"full_attention":{"rope_type":"linear"}}`, "each kind of layer"},
		{"qwen2", "rope_parameters", `{"rope_type":"llama3"}`, "llama3 scaling needs"},
		{"qwen2", "rope_parameters", `{"rope_theta":0}`, "theta"},
		{"llama3", "partial_rotary_factor", "0.5", "partial_rotary_factor"},
		{"llama3", "hidden_act", `"gelu"`, `hidden_act = "gelu" is not implemented`},
		{"llama3", "auto_map", `{"AutoModel":"own.Model"}`, "auto_map"},
		{"llama3", "num_key_value_heads", "3", "num_key_value_heads = 3 does not divide num_attention_heads = 4"},
		{"llama3", "num_key_value_heads", "null", "k_proj.weight has shape [16 32], not [32 32]"},
		{"llama3", "attention_bias", "true", "q_proj.bias is missing"},
		{"llama3", "tie_word_embeddings", "true", "tie_word_embeddings = false"},
		{"qwen2", "tie_word_embeddings", "false", "lm_head.weight is missing"},
		{"llama-biased", "mlp_bias", "false", "down_proj.bias\" is no part of the model"},
		{"qwen3", "head_dim", "", "q_proj.weight has shape [64 32], not [512 32]"},
		{"qwen3", "quantization_config", `{"quant_method":"gptq"}`, `quant_method = "gptq" is not implemented`},
		{"qwen3", "quantization_config", `{"quant_method":"compressed-tensors","format":"pack-quantized"}`, `"pack-quantized"`},
		{"qwen3", "quantization_config", `{"quant_method":"compressed-tensors","format":"float-quantized","config_groups":{"a":{"weights":{"strategy":"block"}}}}`, `strategy = "block"`},
		{"qwen3", "quantization_config", `{"quant_method":"compressed-tensors","format":"nvfp4-pack-quantized","config_groups":{"a":{"input_activations":{}}}}`, "input_activations"},
		{"qwen3", "quantization_config", `[]`, "cannot be read"},
	} {
		folder := copyOf(t, c.fixture)
		editConfig(t, folder, c.key, c.value)
		_, err := find(t, folder)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestDamagedShards(t *testing.T) {
	const second = "model-00002-of-00002.safetensors"
	for want, index := range map[string]string{
		"no safetensors file beside it": `{"a":"../model.safetensors"}`,
		"lists 0 files":                 `{}`,
		"lists gone.safetensors":        `{"a":"gone.safetensors"}`,
		"is missing":                    `{"a":"` + second + `"}`,
		"repeats the tensor":            `{"a":"` + second + `","b":"gradients.safetensors"}`,
	} {
		folder := copyOf(t, "llama3")
		require.FileExists(t, filepath.Join(folder, second))
		editJSON(t, filepath.Join(folder, indexFile), "weight_map", index)
		_, err := find(t, folder)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzParseSettings(f *testing.F) {
	f.Add([]byte(`{"n_layer":2,"n_embd":8,"n_head":2,"n_inner":null,"n_positions":4,"vocab_size":11,"model_type":"gpt2"}`))
	f.Add([]byte("\ufeff" + `{"layer_norm_epsilon":1e-5,"pruned_heads":{ },"attn_pdrop":0.1}`))
	for _, fixture := range fixtures {
		text, err := os.ReadFile(filepath.Join("testdata", fixture, configFile))
		require.NoError(f, err)
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var s, again Source
		if s.parseSettings(text) != nil {
			return
		}
		require.NoError(t, s.Config.Validate())
		require.Positive(t, s.Config.Parameters())
		require.LessOrEqual(t, int64(s.Config.Parameters()), int64(mostParameters))
		written, err := json.Marshal(settingsOf(s.Config))
		require.NoError(t, err)
		require.NoError(t, again.parseSettings(written))
		require.Equal(t, s.Config, again.Config)
	})
}

func FuzzParsePacking(f *testing.F) {
	for format := range schemes {
		text, err := json.Marshal(packingSettings(format, false))
		require.NoError(f, err)
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if format, err := parsePacking(text); err == nil {
			require.Contains(t, packedSpecs, format)
		}
	})
}

func FuzzParseIndex(f *testing.F) {
	f.Add([]byte(`{"weight_map":{"a":"1.safetensors","b":"2.safetensors"}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		names, _ := parseIndex(text)
		for _, name := range names {
			require.Equal(t, "folder", filepath.Dir(filepath.Join("folder", name)))
		}
	})
}
