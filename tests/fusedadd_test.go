package tests

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
)

// checkFusedAdd compares ten fused additions with dequantize, add and quantize.
func (e *env) checkFusedAdd(codes, addends quant.Format, seed uint64) {
	const height, length = 37, 131
	spec := quant.Spec{Format: codes, Scale: quant.ScalePowerOfTwo}
	upload := func(values []float32, format quant.Format) *autograd.Value {
		return must(autograd.Upload(e.device, dense(values, height, length), format))
	}
	first := normal(seed, height*length)
	fused := must(autograd.Quantize(upload(first, quant.FP32), spec))
	_, total := e.roundTrip(dense(first, height, length), spec)
	for addition := range uint64(10) {
		addend := mapped(normal(seed+addition+1, len(total)), func(x float32) float32 { return addends.Round(1 + x) })
		require.NoError(e, fused.Add(upload(addend, addends)))
		for i := range total {
			total[i] = addends.Round(addends.Round(total[i]) + addend[i])
		}
		var want *quant.Tensor
		want, total = e.roundTrip(dense(total, height, length), spec)
		got := must(fused.Download())
		require.Equal(e, [2]float32{want.Scale, want.Amax}, [2]float32{got.Scale, got.Amax}, "scale and amax after addition %d", addition)
		e.sameState(fmt.Sprint("addition ", addition), state{"codes": want.Codes}, state{"codes": got.Codes})
	}
}

func TestFusedAdd(t *testing.T) {
	onDevices(t, func(e *env) {
		for _, codes := range []quant.Format{quant.E4M3, quant.E5M2} {
			for _, addends := range []quant.Format{quant.FP32, quant.FP16, quant.BF16} {
				e.run(fmt.Sprint(addends, " into ", codes), func(e *env) { e.checkFusedAdd(codes, addends, 1) })
			}
		}
	})
}

// together runs count subtests at once, whatever -parallel says.
func (e *env) together(count int, body func(t *testing.T, i int)) {
	var group sync.WaitGroup
	for i := range count {
		group.Go(func() { e.Run(fmt.Sprint("goroutine ", i), func(t *testing.T) { body(t, i) }) })
	}
	group.Wait()
}

func TestFusedAddOnConcurrentStreams(t *testing.T) {
	onDevices(t, func(e *env) {
		e.together(4, func(t *testing.T, i int) {
			enter(t, e.kind, openEngine(t, e.kind), func(e *env) { e.checkFusedAdd(quant.E4M3, quant.FP32, uint64(100*i)) })
		})
	})
}

// unfuse has the device run each fused add as three kernels, and counts them.
func (e *env) unfuse() (count *int) {
	count = new(int)
	e.spy.rewrite = func(kernel backend.Kernel) []backend.Kernel {
		k, fused := kernel.(*backend.AddFP8)
		if !fused {
			return []backend.Kernel{kernel}
		}
		*count++
		total := backend.NewTensor(k.Addend.Format, k.Addend.Rows, k.Addend.Cols)
		require.NoError(e, e.spy.Engine.Alloc(total.Buffer))
		e.Cleanup(func() { e.spy.Engine.Free(total.Buffer) })
		return []backend.Kernel{
			&backend.Widen{In: k.Sum, Out: total},
			&backend.Cast{Source: backend.Apply(expr.Of(expr.Add, expr.In(0), expr.In(1)), total.Format, total, k.Addend), Dense: total},
			&backend.Cast{Source: backend.Read(total), Rows: backend.Target{Packed: k.Sum}},
		}
	}
	return count
}

func TestTrainingWithTheFusedAdd(t *testing.T) {
	evenIfShort(t, func(e *env) {
		for _, level := range []optim.Level{optim.O1, optim.O2} {
			e.run(level.String(), func(e *env) {
				train := func() []float32 {
					solver := e.adamW(optim.AdamWOptions{Rate: 0.02, Level: level})
					return e.model(parse("fp8")).trainer(autograd.VMOptions{Solver: solver, MicroBatches: 4}).losses(0, 4*5)
				}
				fused := train()
				rewritten := e.unfuse()
				e.same("losses", train(), fused)
				assert.Positive(e, *rewritten)
				assert.Less(e, mean(fused[16:]), mean(fused[:4]))
			})
		}
	})
}
