package backend

import (
	"errors"
	"fmt"
	"sync"

	"github.com/octocoral-ml/octocoral/internal/hostmem"
	"github.com/octocoral-ml/octocoral/quant"
)

// Use is what an allocation is for.
type Use uint8

// The lines of a Ledger.
const (
	ForWeights Use = iota
	ForCopies
	ForGradients
	ForMoments
	ForScales
	ForActivations
	uses
)

// Advice says what would lower the memory of that use.
func (u Use) Advice() string {
	if u == ForActivations {
		return "use a smaller batch, in more micro-batches, or recompute in the backward pass"
	}
	return "use a smaller model, or a lower optimizer level such as o2"
}

// Ledger counts the bytes that a device holds, by purpose.
type Ledger struct {
	Weights     int64 `json:"weights"`     // master weights
	Copies      int64 `json:"copies"`      // weights cast to the formats that layers read
	Gradients   int64 `json:"gradients"`   // of the weights
	Moments     int64 `json:"moments"`     // the optimizer's
	Scales      int64 `json:"scales"`      // of all the above, with amax histories
	Activations int64 `json:"activations"` // inputs, outputs and all that lives within a step
	Workspace   int64 `json:"workspace"`   // the kernels' own
	// Total is the sum of the lines above, and Peak the most that it has been.
	Total int64 `json:"total"`
	Peak  int64 `json:"peak"`
}

// Device is an open CPU or GPU. It is safe for concurrent use.
type Device struct{ heap *Heap }

// NewDevice takes ownership of an engine.
func NewDevice(engine Engine) *Device {
	return &Device{&Heap{engine: engine, live: map[*Buffer]Use{}}}
}

// EngineOf returns a device's engine.
func EngineOf(d *Device) Engine { return d.heap.engine }

// HeapOf returns the way to allocate and compute on a device.
func HeapOf(d *Device) *Heap { return d.heap }

// Name returns "cpu" or "cuda:N".
func (d *Device) Name() string { return d.heap.Info().Name }

// Model describes the hardware.
func (d *Device) Model() string { return d.heap.Info().Model }

// Memory returns what is allocated now.
func (d *Device) Memory() Ledger {
	d.heap.mutex.Lock()
	defer d.heap.mutex.Unlock()
	return d.heap.ledger()
}

// CheckMemory returns an error, with the bytes that are free, unless that many more
// fit on the device. It allocates nothing.
func (d *Device) CheckMemory(bytes int64) error { return d.heap.CheckMemory(bytes) }

// Close frees all that is still on the device. Close its machines first: that
// brings their parameters back to the host.
func (d *Device) Close() error { return d.heap.close() }

// Foreign is a matrix in device memory that its caller allocated and still owns.
type Foreign struct {
	device *Device
	tensor Tensor
}

// NewForeign wraps the rows x cols matrix at a device address.
func NewForeign(device *Device, address uintptr, format quant.Format, rows, cols int) *Foreign {
	t := NewTensor(format, rows, cols)
	t.Buffer.Address = address
	return &Foreign{device, t}
}

// Unwrap returns what NewForeign was given.
func Unwrap(f *Foreign) (*Device, Tensor) { return f.device, f.tensor }

// ErrClosed reports the use of a device after its Close.
var ErrClosed = errors.New("the device is closed")

// Heap is an engine whose allocations are accounted for, and that refuses work
// once it is closed.
type Heap struct {
	// Settled is the least that the device has held since old graphs were last collected.
	Settled int64

	engine Engine
	mutex  sync.Mutex
	live   map[*Buffer]Use // nil once closed
	bytes  [uses]int64
	peak   int64
}

// Info describes the device.
func (h *Heap) Info() Info { return h.engine.Info() }

// Alloc gives b a place filled with zeros.
func (h *Heap) Alloc(b *Buffer, use Use) error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.live == nil {
		return ErrClosed
	}
	if err := h.engine.Alloc(b); errors.Is(err, hostmem.ErrShort) {
		return fmt.Errorf("%w; %s", err, use.Advice())
	} else if err != nil {
		return err
	}
	h.live[b] = use
	h.bytes[use] += int64(b.Size)
	h.ledger()
	return nil
}

// CheckMemory is Engine.CheckMemory.
func (h *Heap) CheckMemory(bytes int64) error {
	if err := h.Err(); err != nil {
		return err
	}
	return h.engine.CheckMemory(bytes)
}

// Free releases b, unless it is already gone or was never this heap's.
func (h *Heap) Free(b *Buffer) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if use, ok := h.live[b]; ok {
		delete(h.live, b)
		h.bytes[use] -= int64(b.Size)
		h.engine.Free(b)
	}
}

// Compile is Engine.Compile.
func (h *Heap) Compile(kernels []Kernel, options Options) (Program, error) {
	if err := h.Err(); err != nil {
		return nil, err
	}
	program, err := h.engine.Compile(kernels, options)
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.ledger()
	return program, err
}

// Write copies src to the device.
func (h *Heap) Write(dst Tensor, src []byte) error {
	if err := h.Err(); err != nil {
		return err
	}
	return h.engine.Write(dst, src)
}

// Read copies src to the host.
func (h *Heap) Read(dst []byte, src Tensor) error {
	if err := h.Err(); err != nil {
		return err
	}
	return h.engine.Read(dst, src)
}

// ReadAll is Read for several small tensors.
func (h *Heap) ReadAll(reads []Readback) error {
	err := h.Err()
	if batch, ok := h.engine.(BatchReader); ok && err == nil {
		return batch.ReadAll(reads)
	}
	for i := 0; i < len(reads) && err == nil; i++ {
		err = h.engine.Read(reads[i].Dst, reads[i].Src)
	}
	return err
}

// Err returns ErrClosed once the device is closed.
func (h *Heap) Err() error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.live == nil {
		return ErrClosed
	}
	return nil
}

// ledger totals the accounts and raises the peak. The mutex must be held.
func (h *Heap) ledger() Ledger {
	l := Ledger{
		Weights: h.bytes[ForWeights], Copies: h.bytes[ForCopies], Gradients: h.bytes[ForGradients],
		Moments: h.bytes[ForMoments], Scales: h.bytes[ForScales], Activations: h.bytes[ForActivations],
	}
	if h.live != nil {
		l.Workspace = h.engine.Workspace()
	}
	l.Total = l.Weights + l.Copies + l.Gradients + l.Moments + l.Scales + l.Activations + l.Workspace
	h.peak = max(h.peak, l.Total)
	l.Peak = h.peak
	return l
}

func (h *Heap) close() error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.live == nil {
		return nil
	}
	for b := range h.live {
		h.engine.Free(b)
	}
	h.live, h.bytes = nil, [uses]int64{}
	return h.engine.Close()
}
