package model

import "maps"

// family is how transformers writes the config.json and the tensors of an architecture.
type family struct {
	class string
	// prefix starts the names of all tensors but the head, in a file that was saved with its head.
	prefix string
	// keys names each field of Config, and defaults holds what transformers takes without them.
	keys     map[string]string
	defaults Config
	// aliases are other names that transformers takes for some keys, and prefers.
	aliases map[string]string
	// implemented lists the settings that change what a model computes, with the
	// values, as JSON, that we compute. Each first value is also the default.
	implemented map[string][]string
	dropouts    []string
}

const knownArchitectures = "gpt2, llama, qwen2 or qwen3"

var families = map[Architecture]family{
	GPT2: {
		class: "GPT2LMHeadModel", prefix: "transformer.",
		keys: map[string]string{
			"Layers": "n_layer", "Width": "n_embd", "Heads": "n_head", "Hidden": "n_inner",
			"Context": "n_positions", "Vocabulary": "vocab_size", "Epsilon": "layer_norm_epsilon",
		},
		defaults: Config{Epsilon: 1e-5},
		aliases: map[string]string{
			"hidden_size": "n_embd", "max_position_embeddings": "n_positions", "num_attention_heads": "n_head", "num_hidden_layers": "n_layer",
		},
		implemented: map[string][]string{
			"activation_function":             {`"gelu_new"`, `"gelu_pytorch_tanh"`, `"gelu_fast"`},
			"add_cross_attention":             {"false"},
			"reorder_and_upcast_attn":         {"false"},
			"scale_attn_by_inverse_layer_idx": {"false"},
			"scale_attn_weights":              {"true"},
			"tie_word_embeddings":             {"true"},
			"pruned_heads":                    {"{}"},
		},
		dropouts: []string{"attn_pdrop", "embd_pdrop", "resid_pdrop"},
	},
	Llama: llamaFamily("LlamaForCausalLM", Config{Context: 2048}, map[string]string{"AttentionBias": "attention_bias", "MLPBias": "mlp_bias"}, nil),
	Qwen2: llamaFamily("Qwen2ForCausalLM", Config{Context: 32768, KeyValueHeads: 32}, nil, noWindow),
	Qwen3: llamaFamily("Qwen3ForCausalLM", Config{Context: 32768, KeyValueHeads: 32, HeadWidth: 128}, map[string]string{"AttentionBias": "attention_bias"}, noWindow),
}

var noWindow = map[string][]string{"use_sliding_window": {"false", "null"}}

func llamaFamily(class string, defaults Config, keys map[string]string, implemented map[string][]string) family {
	f := family{
		class: class, prefix: "model.", defaults: defaults,
		keys: map[string]string{
			"Layers": "num_hidden_layers", "Width": "hidden_size", "Heads": "num_attention_heads", "Hidden": "intermediate_size",
			"Context": "max_position_embeddings", "Vocabulary": "vocab_size", "Epsilon": "rms_norm_eps",
			"KeyValueHeads": "num_key_value_heads", "HeadWidth": "head_dim",
		},
		implemented: map[string][]string{"hidden_act": {`"silu"`, `"swish"`}},
		dropouts:    []string{"attention_dropout"},
	}
	f.defaults.Epsilon = 1e-6
	maps.Copy(f.keys, keys)
	maps.Copy(f.implemented, implemented)
	return f
}

// onlyDefault lists more settings that change the result, which no file needs to state.
var onlyDefault = map[string][]string{"is_causal": {"true"}, "auto_map": {"null", "{}"}}

// fields returns a pointer to each field that a family may have a key for.
func (c *Config) fields() map[string]any {
	all := map[string]any{"Epsilon": &c.Epsilon, "AttentionBias": &c.AttentionBias, "MLPBias": &c.MLPBias}
	for name, side := range c.sides() {
		all[name] = side
	}
	return all
}
