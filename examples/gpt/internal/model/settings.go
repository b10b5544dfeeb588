package model

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The files of a model in Hugging Face's layout.
const (
	ConfigFile  = "config.json"
	WeightsFile = "model.safetensors"
)

const (
	mostConfigBytes = 1 << 20
	mostLayers      = 1 << 10
	mostOfAnySide   = 1 << 24
)

// implemented lists the settings that change what a model computes, with the
// values, as JSON, that we compute. Each first value is also the default.
var implemented = map[string][]string{
	"model_type":                      {`"gpt2"`},
	"activation_function":             {`"gelu_new"`, `"gelu_pytorch_tanh"`, `"gelu_fast"`},
	"add_cross_attention":             {"false"},
	"reorder_and_upcast_attn":         {"false"},
	"scale_attn_by_inverse_layer_idx": {"false"},
	"scale_attn_weights":              {"true"},
	"tie_word_embeddings":             {"true"},
	"pruned_heads":                    {"{}"},
}

var dropouts = []string{"attn_pdrop", "embd_pdrop", "resid_pdrop"}

// harmless reports whether a setting leaves the loss alone: it concerns other
// heads, sampling, or the library that wrote the file.
func harmless(key string) bool {
	return strings.HasPrefix(key, "_") || strings.HasPrefix(key, "summary_") || strings.HasPrefix(key, "output_") ||
		strings.HasSuffix(key, "_token_id") || slices.Contains([]string{
		"architectures", "do_sample", "dtype", "gradient_checkpointing", "id2label", "initializer_range", "label2id",
		"max_length", "n_ctx", "return_dict", "task_specific_params", "torch_dtype", "transformers_version", "use_cache",
	}, key)
}

// sides maps the names of a model's sizes to their fields.
func (c *Config) sides() map[string]*int {
	return map[string]*int{
		"n_layer": &c.Layers, "n_embd": &c.Width, "n_head": &c.Heads, "n_inner": &c.Hidden,
		"n_positions": &c.Context, "vocab_size": &c.Vocabulary,
	}
}

func readConfig(folder string, notify func(string, ...any)) (Config, error) {
	path := filepath.Join(folder, ConfigFile)
	file, err := os.Open(path)
	if err != nil {
		return Config{}, fmt.Errorf("%w: a model's folder holds %s and %s", err, ConfigFile, WeightsFile)
	}
	defer file.Close()
	var settings map[string]json.RawMessage
	if err := json.NewDecoder(io.LimitReader(file, mostConfigBytes)).Decode(&settings); err != nil {
		return Config{}, fmt.Errorf("%s is not a JSON object of at most 1 MiB (%w): get the file again", path, err)
	}
	c, err := parseSettings(settings)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	for _, key := range dropouts {
		var rate float64
		if json.Unmarshal(settings[key], &rate) == nil && rate != 0 {
			notify("%s asks for dropout (%s = %g), which is not applied", path, key, rate)
			break
		}
	}
	return c, nil
}

func parseSettings(settings map[string]json.RawMessage) (Config, error) {
	c := Config{Epsilon: standardEpsilon}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if err := c.set(key, settings[key]); err != nil {
			return Config{}, err
		}
	}
	c.Hidden = cmp.Or(c.Hidden, 4*c.Width)
	sides := c.sides()
	for _, key := range slices.Sorted(maps.Keys(sides)) {
		most := mostOfAnySide
		if key == "n_layer" {
			most = mostLayers
		}
		if side := *sides[key]; side < 1 || side > most {
			return Config{}, fmt.Errorf("%s is missing or out of range: give a number from 1 to %d", key, most)
		}
	}
	if c.Width%c.Heads != 0 {
		return Config{}, fmt.Errorf("n_embd = %d does not divide into n_head = %d heads: correct one of them", c.Width, c.Heads)
	}
	if c.Epsilon <= 0 {
		return Config{}, errors.New("layer_norm_epsilon must be above 0")
	}
	return c, nil
}

func (c *Config) set(key string, value json.RawMessage) error {
	var compact bytes.Buffer
	err := json.Compact(&compact, value)
	switch allowed, side := implemented[key], c.sides()[key]; {
	case side != nil:
		err = json.Unmarshal(value, side)
	case key == "layer_norm_epsilon":
		err = json.Unmarshal(value, &c.Epsilon)
	case allowed != nil:
		if !slices.Contains(allowed, compact.String()) {
			return fmt.Errorf("%s = %.40s is not implemented: use a model with %s", key, &compact, strings.Join(allowed, " or "))
		}
	case !harmless(key) && !slices.Contains(dropouts, key):
		return fmt.Errorf("the setting %.40q is not implemented: remove it if it does not change what the model computes", key)
	}
	if err != nil {
		return fmt.Errorf("%s = %.40s cannot be read: give a number", key, &compact)
	}
	return nil
}

func writeConfig(folder string, c Config) error {
	// GPT-2's last token both ends and starts a text. Bytes have no such token.
	var endOfText any
	if c.Vocabulary > 50256 {
		endOfText = 50256
	}
	settings := map[string]any{
		"architectures": []string{"GPT2LMHeadModel"}, "layer_norm_epsilon": c.Epsilon,
		"bos_token_id": endOfText, "eos_token_id": endOfText,
	}
	for key, side := range c.sides() {
		settings[key] = *side
	}
	for key, values := range implemented {
		settings[key] = json.RawMessage(values[0])
	}
	for _, key := range dropouts {
		settings[key] = 0.0
	}
	text, err := json.MarshalIndent(settings, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(folder, ConfigFile), append(text, '\n'), 0o666)
}
