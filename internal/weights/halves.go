package weights

import (
	"runtime"
	"sync"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

// ToHalves gives the codes and the scale that numeric.Quantize would for an FP16
// master weight, quickly enough for a billion of them.
func ToHalves(values []float32, spec quant.Spec) *quant.Tensor {
	scale, amax := numeric.TensorScale(spec, numeric.Amax(values), numeric.State{})
	codes := make([]uint16, len(values))
	inParallel(len(values), func(first, end int) {
		for i, value := range values[first:end] {
			codes[first+i] = uint16(quant.FP16.Encode(value * scale))
		}
	})
	return &quant.Tensor{Spec: spec, Codes: backend.Bytes(codes), Scale: 1 / scale, Amax: amax}
}

// ReadInto copies the master weight to the host.
func (r *Resident) ReadInto(values []float32) error {
	if err := r.CheckWhole(); err != nil {
		return err
	}
	if r.Master.Codes.Format == quant.FP32 {
		return r.Heap().Read(backend.Bytes(values), r.Master.Codes)
	}
	stored, err := r.Master.Download(r.Heap())
	if err != nil {
		return err
	}
	FromHalves(values, stored)
	return nil
}

// FromHalves undoes ToHalves.
func FromHalves(values []float32, stored *quant.Tensor) {
	inParallel(len(values), func(first, end int) {
		for i, code := range backend.As[uint16](stored.Codes)[first:end] {
			values[first+i] = quant.FP16.Decode(uint32(code)) * stored.Scale
		}
	})
}

func inParallel(count int, work func(first, end int)) {
	const least = 1 << 14
	share := max(count/runtime.GOMAXPROCS(0)+1, least)
	var group sync.WaitGroup
	for first := 0; first < count; first += share {
		group.Go(func() { work(first, min(first+share, count)) })
	}
	group.Wait()
}
