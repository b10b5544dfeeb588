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
	for name, want := range map[string]int{"tiny": 834_304, "10M": 10_844_160, "124m": 124_475_904, "1.3B": 1_313_722_368} {
		source, err := Find(name, t.Errorf)
		require.NoError(t, err)
		assert.Equal(t, want, source.Config.Parameters(), name)
	}
}

func TestInitialWeights(t *testing.T) {
	source, err := Find("tiny", t.Errorf)
	require.NoError(t, err)
	m, err := source.Build(nil, 1)
	require.NoError(t, err)
	require.Len(t, m.Params(), len(m.Config.weights()))
	for _, p := range m.Params() {
		values, err := p.Read()
		require.NoError(t, err)
		want := 0.02
		switch name := p.Name(); {
		case strings.HasSuffix(name, ".bias"):
			want = 0
		case strings.Contains(name, "ln_"):
			want = 1
		case strings.Contains(name, "c_proj"):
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
	m, err := New(small, nil, 1)
	require.NoError(t, err)
	set := func(text string) {
		plan, err := recipe.Parse(text)
		require.NoError(t, err)
		require.NoError(t, plan.CheckLayers(small.Linears()))
		m.SetPrecision(func(layer string) quant.Recipe { return plan.For(layer, 0, 1) })
	}
	set("fp4:layer.h.1.mlp.*=fp8")
	assert.Equal(t, quant.BF16, m.Tokens.Format)
	assert.Equal(t, quant.E2M1, m.Blocks[0].MLP.Down.Recipe.Forward.B.Spec.Format)
	assert.Equal(t, quant.E2M1, m.Blocks[1].Attention.QKV.Linear.Recipe.Forward.B.Spec.Format)
	assert.Equal(t, quant.E2M1, m.Blocks[1].Attention.Out.Recipe.Forward.B.Spec.Format)
	assert.Equal(t, quant.E4M3, m.Blocks[1].MLP.Up.Linear.Recipe.Forward.B.Spec.Format)
	set("fp32")
	assert.Equal(t, quant.FP32, m.Tokens.Format)
	assert.Equal(t, quant.FP32, m.Blocks[1].MLP.Down.Recipe.Forward.B.Spec.Format)
}
