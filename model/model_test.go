package model

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

func TestSizesHaveTheirParameters(t *testing.T) {
	// V·C + T·C + 2C, and 12C² + 13C for each layer.
	for name, want := range map[string]int{
		"tiny": 834_304, "10M": 10_844_160, "124m": 124_475_904, "1.3B": 1_313_722_368,
		// Those published for SmolLM2-135M, Qwen2.5-0.5B less its 24 x 1,152 biases, and Llama-3.2-1B.
		"llama-135m": 134_515_008, "llama-0.5b": 494_032_768 - 24*1152, "Llama-1.2B": 1_235_814_400,
	} {
		source, err := find(t, name)
		require.NoError(t, err)
		assert.Equal(t, want, source.Config.Parameters(), name)
	}
}

func TestHiddenMatrices(t *testing.T) {
	gpt2, llama := load(t, "tiny").Config().HiddenMatrices(), load(t, "llama-tiny").Config().HiddenMatrices()
	assert.Len(t, gpt2, 16)
	assert.Equal(t, []int{128, 128, 128}, gpt2["h.3.attn.c_attn.weight"])
	assert.Equal(t, []int{512}, gpt2["h.3.mlp.c_fc.weight"])
	assert.Len(t, llama, 16)
	assert.Equal(t, []int{128, 64, 64}, llama["layers.3.self_attn.qkv_proj.weight"])
	assert.Equal(t, []int{384, 384}, llama["layers.3.mlp.gate_up_proj.weight"])
}

func TestInitialWeights(t *testing.T) {
	for _, p := range append(load(t, "tiny").Params(), load(t, "llama-tiny").Params()...) {
		values, err := p.Read()
		require.NoError(t, err)
		want := 0.02
		switch name := p.Name(); {
		case strings.HasSuffix(name, ".bias"):
			want = 0
		case strings.Contains(name, "ln_") || strings.Contains(name, "norm"):
			want = 1
		case strings.Contains(name, "c_proj") || strings.Contains(name, "o_proj") || strings.Contains(name, "down_proj"):
			want /= math.Sqrt(2 * 4)
		}
		squares := 0.0
		for _, v := range values {
			squares += float64(v) * float64(v)
		}
		assert.InDelta(t, want, math.Sqrt(squares/float64(len(values))), 0.03*want, p.Name())
	}
}

func TestSetPrecision(t *testing.T) {
	m, err := Source{Config: small}.Build(BuildOptions{})
	require.NoError(t, err)
	set := func(text string) {
		plan, err := recipe.Parse(text)
		require.NoError(t, err)
		require.NoError(t, plan.CheckLayers(small.Linears()))
		m.SetPrecision(func(layer string) quant.Recipe { return plan.For(layer, 0, 1) })
	}
	set("fp4:layer.h.1.mlp.*=fp8")
	assert.Equal(t, quant.BF16, m.tokens.Format)
	assert.Equal(t, quant.E2M1, m.linears[3].Recipe.Forward.B.Spec.Format)
	assert.Equal(t, quant.E2M1, m.linears[4].Recipe.Forward.B.Spec.Format)
	assert.Equal(t, quant.E2M1, m.linears[5].Recipe.Forward.B.Spec.Format)
	assert.Equal(t, quant.E4M3, m.linears[6].Recipe.Forward.B.Spec.Format)
	set("fp32")
	assert.Equal(t, quant.FP32, m.tokens.Format)
	assert.Equal(t, quant.FP32, m.linears[7].Recipe.Forward.B.Spec.Format)
}

func TestValidateNamesTheField(t *testing.T) {
	for want, edit := range map[string]func(*Config){
		"Config.Architecture":         func(c *Config) { c.Architecture = "mistral" },
		"Config.KeyValueHeads = 3":    func(c *Config) { c.KeyValueHeads = 3 },
		"Config.HeadWidth is missing": func(c *Config) { c.HeadWidth = -2 },
		"the rotation takes pairs":    func(c *Config) { c.HeadWidth = 3 },
		"times Config.HeadWidth":      func(c *Config) { c.Heads, c.HeadWidth = 1<<24, 1<<24 },
		"over the limit of 8.59e+09":  func(c *Config) { c.Width, c.Layers = 1<<24, 1<<10 },
		"Config.Epsilon":              func(c *Config) { c.Epsilon = float32(math.NaN()) },
		"theta":                       func(c *Config) { c.Rope.Theta = -1 },
		"llama3 scaling":              func(c *Config) { c.Rope.Factor = 8 },
		"choice of biases":            func(c *Config) { c.Architecture, c.MLPBias = Qwen3, true },
		"are for Llama-style models":  func(c *Config) { c.Architecture = GPT2 },
		"GPT-2 has no rotation":       func(c *Config) { *c = small; c.UntiedHead = true },
	} {
		c, _ := sizeNamed("llama-tiny")
		edit(&c)
		_, err := Source{Config: c}.Build(BuildOptions{})
		assert.ErrorContains(t, err, want)
	}
}
