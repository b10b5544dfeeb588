package autograd_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/quant"
)

func upload(format quant.Format) (*autograd.Value, error) {
	return autograd.Upload(nil, tensor.New(tensor.WithShape(1, 2), tensor.WithBacking([]float32{1, 257})), format)
}

func TestValue(t *testing.T) {
	v := must(upload(quant.BF16))
	assert.Equal(t, "BF16 (1, 2) on cpu", fmt.Sprint(v))
	assert.EqualValues(t, 4, v.MemSize())
	assert.Equal(t, []float32{1, 256}, v.Data())
	assert.Equal(t, []float32{1, 256}, v.Clone().(*tensor.Dense).Data())
	v.Free()
	assert.Nil(t, v.Data())
	assert.True(t, math.IsNaN(float64(v.Clone().(*tensor.Dense).Float32s()[0])))
}

func TestQuantizeRefusesWhatItCannotDo(t *testing.T) {
	_, err := upload(quant.E4M3)
	require.ErrorContains(t, err, "then Quantize")
	v := must(upload(quant.FP32))
	defer v.Free()
	for want, spec := range map[string]quant.Spec{
		"not an FP8 or FP4 format": {Format: quant.BF16},
		"needs a layer":            {Format: quant.E4M3, History: quant.History{Length: 4}},
		"block side 3":             {Format: quant.E4M3, Block: quant.Block{Rows: 3}},
	} {
		_, err := autograd.Quantize(v, spec)
		require.ErrorContains(t, err, want)
	}
	q := must(autograd.Quantize(v, quant.Spec{Format: quant.E4M3}))
	defer q.Free()
	require.ErrorContains(t, q.Add(v), "power-of-two scale")
}
