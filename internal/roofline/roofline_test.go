package roofline

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

func TestAttentionCountsItsColumnsAndItsMask(t *testing.T) {
	// Four queries in two heads of 8, and ten keys in one head, beside its values.
	q, kv := backend.NewTensor(quant.BF16, 4, 16), backend.NewTensor(quant.BF16, 10, 16)
	a := backend.Attention{
		Q: backend.Whole(q), K: backend.Columns{Tensor: kv, Count: 8}, V: backend.Columns{Tensor: kv, First: 8, Count: 8},
		Out: q, LogSumExp: backend.NewTensor(quant.FP32, 2, 4), Batch: 1, Heads: 2,
	}
	backward := &backend.AttentionBackward{Forward: a, DOut: q, DQ: a.Q, DK: a.K, DV: a.V}
	assert.Equal(t, 2*128+320+32, Bytes(&a))
	assert.Equal(t, 4*128+2*320+32, Bytes(backward))

	const perPair = 2 * 16
	assert.Equal(t, 2*40*perPair, int(Operations(&a)))
	assert.Equal(t, 5*40*perPair, int(Operations(backward)))
	a.Causal = true
	assert.Equal(t, 2*(40-8)*perPair, int(Operations(&a)))
}
