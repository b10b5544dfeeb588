package fp8_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/fp8"
	"github.com/octocoral-ml/octocoral/quant"
)

func TestMisuseIsNoPanic(t *testing.T) {
	require.ErrorContains(t, fp8.Add(nil, nil, quant.FP32), "is nil")
	var unmade fp8.Delayed
	unmade.Update()
	_, err := unmade.Quantize([]float32{1}, 1, 1)
	require.ErrorContains(t, err, "NewDelayed")
	assert.NotPanics(t, func() { quant.Format(99).Round(1) })
	assert.Zero(t, quant.Format(99).Bits())
}
