//go:build cu

package cuda

import (
	"errors"
	"fmt"

	"gorgonia.org/cu"

	"github.com/octocoral-ml/octocoral/cuda/internal/driver"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// Memory is a matrix in device memory that its caller allocated and still owns.
type Memory = backend.Foreign

// Adopt opens a device that works in the caller's context and on the caller's
// stream, so its work is ordered with whatever else is enqueued there. Both must
// outlive the device, whose Close destroys neither.
func Adopt(ctx cu.CUContext, stream cu.Stream) (*Device, error) {
	d, err := installed.driver()
	if err != nil {
		return nil, err
	}
	if ctx == (cu.CUContext{}) {
		return nil, errors.New("cannot adopt an empty context; make one with cu's MakeContext or RetainPrimaryCtx")
	}
	var ordinal cu.Device
	err = d.Within(driver.Raw(ctx), func() (err error) {
		ordinal, err = cu.CurrentDevice()
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("adopting a context: %w", err)
	}
	g, err := installed.find(int(ordinal))
	if err != nil {
		return nil, err
	}
	e := newEngine(g)
	e.context, e.stream = driver.Raw(ctx), driver.Raw(stream)
	if err := e.do(e.start); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return backend.NewDevice(e), nil
}

// Wrap hands over, without a copy, the row-major rows x cols matrix of FP32 or BF16
// at ptr. ptr is a multiple of 256, as cu.MemAlloc's results are, and lies in the
// device's context. The caller frees it once nothing uses the Memory.
func Wrap(device *Device, ptr cu.DevicePtr, format quant.Format, rows, cols int) (*Memory, error) {
	var e *engine
	if device != nil {
		e, _ = backend.EngineOf(device).(*engine)
	}
	switch {
	case e == nil:
		return nil, errors.New("only a GPU can wrap device memory; pass a device from Open or Adopt")
	case format != quant.FP32 && format != quant.BF16:
		return nil, fmt.Errorf("cannot wrap %v; use FP32 or BF16", format)
	case rows < 1 || cols < 1:
		return nil, fmt.Errorf("cannot wrap a %dx%d matrix; both sides must be positive", rows, cols)
	case ptr%backend.Alignment != 0:
		return nil, fmt.Errorf("cannot wrap %v; the address must be a multiple of %d", ptr, backend.Alignment)
	}
	err := e.do(func() error {
		size, base, err := ptr.AddressRange()
		if err != nil {
			return fmt.Errorf("%v is not memory of %s (%w); allocate it in the device's context", ptr, e.name(), err)
		}
		if elements := (int(size) - int(ptr-base)) / (format.Bits() / 8); cols > elements/rows {
			return fmt.Errorf("the allocation at %v holds %d %v elements, too few for %dx%d", ptr, elements, format, rows, cols)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return backend.NewForeign(device, uintptr(ptr), format, rows, cols), nil
}
