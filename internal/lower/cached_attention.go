package lower

import (
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// CachedAttention is RotaryAttention for the last tokens (B, T, ...) of sequences whose earlier
// ones are in a cache. Without frequencies, it rotates nothing. It has no backward pass.
type CachedAttention struct {
	RotaryAttention
	// Cache lacks only its QKV, its Out and its Heads.
	Cache backend.CachedAttention
}

// Shape is Op's.
func (a CachedAttention) Shape(inputs ...tensor.Shape) (tensor.Shape, error) {
	qkv := inputs[0]
	return tensor.Shape{qkv[0], qkv[1], qkv[2] - 2*a.Cache.Keys.Cols}, nil
}

func (a CachedAttention) record(r *Recorder, c *Call) (*Operand, backward) { //nolint:unparam // Op wants a backward
	qkv, _ := a.normalized(r, c)
	k := a.Cache
	k.QKV, k.Heads = r.tensor(qkv), a.Heads
	k.Out = backend.NewTensor(k.QKV.Format, k.QKV.Rows, c.shape[2])
	r.Emit(&k)
	return written(k.Out), nil
}
