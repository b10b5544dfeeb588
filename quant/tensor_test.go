package quant_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/octocoral-ml/octocoral/quant"
)

func TestDequantizeFollowsTheLayout(t *testing.T) {
	q := quant.Tensor{
		Spec: quant.Spec{Format: quant.E2M1, Block: quant.Block{Cols: 1}},
		Rows: 2, Cols: 3,
		Codes:       []byte{0x21, 0x07, 0xA9, 0x00}, // 0.5, 1, 6 and -0.5, -1, 0
		BlockScales: []float32{1, 10, 100},
		Scale:       2,
		Residual:    []quant.Outlier{{Row: 1, Col: 2, Value: 7}},
	}
	assert.Equal(t, []float32{1, 20, 1200, -1, -20, 7}, q.Dequantize())

	dense := quant.Tensor{Spec: quant.Spec{Format: quant.BF16}, Rows: 1, Cols: 2, Codes: []byte{0x80, 0x3F, 0x80, 0xFF}}
	assert.Equal(t, []float32{1, -inf}, dense.Dequantize(), "an unscaled Inf must stay visible")
}

func TestBlockScaleWithPartialBlocks(t *testing.T) {
	q := quant.Tensor{Spec: quant.Spec{Block: quant.Block{Rows: 16, Cols: 32}}, Rows: 17, Cols: 65, BlockScales: []float32{1, 2, 3, 4, 5, 6}}
	assert.Equal(t, []float32{1, 2, 3, 4, 6},
		[]float32{q.BlockScale(15, 31), q.BlockScale(0, 32), q.BlockScale(15, 64), q.BlockScale(16, 0), q.BlockScale(16, 64)})
}

func TestBytesCountsScalesAndOutliers(t *testing.T) {
	strip := quant.Block{Rows: 1, Cols: 16}
	for _, c := range []struct {
		spec                          quant.Spec
		rows, scales, outliers, extra int
	}{
		{spec: quant.Spec{Format: quant.BF16}},
		{spec: quant.Spec{Format: quant.E4M3}, extra: 4},
		{spec: quant.Spec{Format: quant.E4M3, Block: strip}, scales: 3, extra: 12},
		{spec: quant.Spec{Format: quant.E4M3, Block: strip, Scale: quant.ScaleMXUp}, scales: 3, extra: 3},
		{spec: quant.Spec{Format: quant.E2M1, Block: strip, Scale: quant.ScaleTwoLevel}, scales: 3, extra: 3 + 4},
		{spec: quant.Spec{Format: quant.E2M1, Block: strip}, rows: 1 << 16, outliers: 5, extra: 5 * 4},
		{spec: quant.Spec{Format: quant.E2M1}, rows: 1 << 16, outliers: 5, extra: 4 + 5*6},
	} {
		q := quant.Tensor{
			Spec: c.spec, Rows: c.rows, Cols: 2,
			Codes: make([]byte, 100), BlockScales: make([]float32, c.scales), Residual: make([]quant.Outlier, c.outliers),
		}
		assert.Equal(t, 100+c.extra, q.Bytes(), "%+v", c)
	}
}
