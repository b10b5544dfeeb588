package reference

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
)

// SharedAmax returns the largest of all ranks' amaxes, or amax itself without a link.
func SharedAmax(link *backend.Link, amax float32) float32 {
	if link == nil {
		return amax
	}
	shared := []float32{amax}
	Run(&backend.Exchange{Link: link, Op: backend.Max, Tensors: []backend.Tensor{backend.HostTensor(shared, 1, 1)}}, nil)
	return shared[0]
}

// WireScale returns the scale that all ranks give a gradient.
func WireScale(grad backend.Packed) float32 {
	return numeric.Scale(backend.Elements[float32](grad.Scale)[1], backend.WireFormat.Max(), 0, true)
}

func recode(k *backend.Recode) {
	for _, part := range k.Parts {
		scale, shared := backend.Elements[float32](part.Grad.Scale), WireScale(part.Grad)
		if k.Back {
			copy(backend.Elements[byte](part.Grad.Codes), backend.Elements[byte](part.Wire))
			scale[0] = k.Headroom / shared
			continue
		}
		values := load(part.Grad.Codes)
		for i := range values {
			values[i] *= scale[0] * shared
		}
		store(part.Wire, values)
	}
}

func sumShards(k *backend.SumShards) {
	totals := make([]float32, k.Out.Len())
	for i, value := range load(k.In) {
		totals[i%len(totals)] += value
	}
	for i := range totals {
		totals[i] /= k.Headroom
	}
	store(k.Out, totals)
}
