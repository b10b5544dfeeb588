package model

import "slices"

type size struct {
	name   string
	config Config
}

func gpt2Size(layers, width, heads, context, vocabulary int) Config {
	return Config{Architecture: GPT2, Layers: layers, Width: width, Heads: heads, Hidden: 4 * width, Context: context, Vocabulary: vocabulary}
}

func llamaSize(layers, width, heads, keyValueHeads, hidden, context, vocabulary int) Config {
	return Config{
		Architecture: Llama, Layers: layers, Width: width, Heads: heads, KeyValueHeads: keyValueHeads,
		Hidden: hidden, Context: context, Vocabulary: vocabulary,
	}
}

var sizes = []size{
	{"tiny", gpt2Size(4, 128, 4, 64, 256)},
	{"10m", gpt2Size(6, 384, 6, 256, 256)},
	// These two pad GPT-2's 50,257 tokens to a multiple of 128, which suits tensor
	// cores. The spare rows learn never to be predicted.
	{"124m", gpt2Size(12, 768, 12, 1024, 50304)},
	{"1.3b", gpt2Size(24, 2048, 16, 1024, 50304)},
	{"llama-tiny", llamaSize(4, 128, 4, 2, 384, 64, 256)},
	{"llama-10m", llamaSize(6, 384, 6, 2, 1024, 256, 256)},
	{"llama-135m", llamaSize(30, 576, 9, 3, 1536, 1024, 49152)},    // SmolLM2-135M's shape
	{"llama-0.5b", llamaSize(24, 896, 14, 2, 4864, 1024, 151936)},  // Qwen2.5-0.5B's, without biases
	{"llama-1.2b", llamaSize(16, 2048, 32, 8, 8192, 1024, 128256)}, // Llama-3.2-1B's
}

// Sizes returns the names of the untrained models that [Find] knows.
func Sizes() []string {
	names := make([]string, len(sizes))
	for i, s := range sizes {
		names[i] = s.name
	}
	return names
}

func sizeNamed(name string) (Config, bool) {
	at := slices.Index(Sizes(), name)
	if at < 0 {
		return Config{}, false
	}
	return sizes[at].config, true
}
