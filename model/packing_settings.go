package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
)

const packingKey = "quantization_config"

// scheme is compressed-tensors' description of a format: its presets FP8_DYNAMIC and NVFP4A16.
type scheme struct {
	name            string
	weights, inputs map[string]any
}

var schemes = map[Format]scheme{
	FP8: {
		name:    "float-quantized",
		weights: map[string]any{"type": "float", "num_bits": 8, "symmetric": true, "strategy": "channel", "dynamic": false},
		inputs:  map[string]any{"type": "float", "num_bits": 8, "symmetric": true, "strategy": "token", "dynamic": true},
	},
	NVFP4: {
		name: "nvfp4-pack-quantized",
		weights: map[string]any{
			"type": "float", "num_bits": 4, "symmetric": true, "strategy": "tensor_group", "dynamic": false,
			"group_size": nvfp4Block, "scale_dtype": "torch.float8_e4m3fn",
		},
	},
}

// packingSettings returns config.json's quantization_config.
func packingSettings(format Format, packsTables bool) map[string]any {
	targets, ignore := []string{"Linear"}, []string{headLayer}
	if packsTables {
		targets, ignore = append(targets, "Embedding"), []string{}
	}
	s := schemes[format]
	return map[string]any{
		"quant_method": "compressed-tensors", "format": s.name, "quantization_status": "compressed", "ignore": ignore, "kv_cache_scheme": nil,
		"config_groups": map[string]any{
			"group_0": map[string]any{"targets": targets, "format": s.name, "weights": s.weights, "input_activations": s.inputs, "output_activations": nil},
		},
	}
}

// parsePacking refuses any scheme but ours, since the tensors alone do not show how to read them.
func parsePacking(text json.RawMessage) (Format, error) {
	format, err := checkPacking(text)
	if err != nil {
		return "", fmt.Errorf("%s: %w; only compressed-tensors' FP8_DYNAMIC and NVFP4A16 can be read", packingKey, err)
	}
	return format, nil
}

func checkPacking(text json.RawMessage) (Format, error) {
	var s settings
	var groups map[string]settings
	if json.Unmarshal(text, &s) != nil || s.read("config_groups", &groups) != nil {
		return "", errors.New("it cannot be read")
	}
	none := []string{"null", "{}"}
	err := cmp.Or(s.require(map[string][]string{"quant_method": {`"compressed-tensors"`}}), s.require(map[string][]string{
		"format": {`"` + schemes[FP8].name + `"`, `"` + schemes[NVFP4].name + `"`}, "quantization_status": {`"compressed"`},
		"kv_cache_scheme": none, "sparsity_config": none, "transform_config": none,
	}))
	if err == nil && (!s.has("quant_method") || !s.has("format") || len(groups) == 0) {
		err = errors.New("it lacks its quant_method, format or config_groups")
	}
	format := FP8
	if s.shown("format") == `"`+schemes[NVFP4].name+`"` {
		format = NVFP4
	}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		group := groups[name]
		err = cmp.Or(err, group.requireObject("weights", schemes[format].weights),
			group.requireObject("input_activations", schemes[format].inputs), group.requireObject("output_activations", nil))
	}
	return format, err
}

// requireObject passes a null, and else an object that differs from want in none of want's keys.
func (s settings) requireObject(key string, want map[string]any) error {
	var object settings
	if s.read(key, &object) != nil || want == nil && object != nil {
		return fmt.Errorf("its quantized %s are not implemented", key)
	}
	allowed := map[string][]string{"actorder": {"null", `"static"`, `"weight"`}}
	for name, value := range want {
		text, _ := json.Marshal(value) // a string, a number or a truth value
		allowed[name] = []string{string(text)}
	}
	if err := object.require(allowed); err != nil {
		return fmt.Errorf("in %s, %w", key, err)
	}
	return nil
}
