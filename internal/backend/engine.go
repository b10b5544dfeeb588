package backend

import "github.com/octocoral-ml/octocoral/quant"

// Engine is one device. Its methods, and those of different Programs, may be
// called from several goroutines.
type Engine interface {
	Memory
	Info() Info
	// Alloc gives b, whose Size is set, a place filled with zeros.
	Alloc(b *Buffer) error
	Free(b *Buffer)
	// CheckMemory returns hostmem.ErrShort, with the figures, unless that many more bytes fit.
	CheckMemory(bytes int64) error
	// Compile prepares kernels, whose buffers all have places, without running them.
	Compile(kernels []Kernel, options Options) (Program, error)
	// Workspace returns the bytes that the engine and its open programs hold for themselves.
	Workspace() int64
	Close() error
}

// Options apply to a whole Program.
type Options struct {
	// Control holds one Control. It is required.
	Control Tensor
	// Capture asks for one CUDA graph instead of separate launches.
	Capture bool
}

// Program is a compiled list of kernels. The same inputs give the same bits on
// every run.
type Program interface {
	// Run starts the kernels, in order. It need not wait for them.
	Run() error
	Close()
}

// Control is the block of device memory that holds whatever changes between the
// runs of a Program.
type Control struct {
	// NonFinite is set to 1 by a kernel that would otherwise hide a NaN or an Inf.
	NonFinite uint32
	// Draw is the counter of stochastic rounding.
	Draw uint32
	// Rate is the learning rate.
	Rate float32
	// Correct1 is 1/(1-beta1^t) and Correct2 is 1/sqrt(1-beta2^t), at step t.
	Correct1, Correct2 float32
	// GradNorm and GradFactor are written by the kernel GradNorm.
	GradNorm, GradFactor float32
	_                    uint32
}

// NewControl returns a tensor, with no place yet, that can hold a Control.
func NewControl() Tensor { return NewTensor(Int32, 1, 8) }

// Info describes a device.
type Info struct {
	// Name is "cpu" or "cuda:N", and Model what the hardware calls itself.
	Name, Model string
	// FP8 is whether MatMul takes FP8 operands with one scale each.
	FP8 bool
	// ScaledFP8 is whether it also takes them scaled by row or in blocks of 128.
	ScaledFP8 bool
	// BF16 is whether BF16 operands go to tensor cores.
	BF16 bool
	// BF16Instructions is whether a CPU multiplies them as they are.
	BF16Instructions bool
}

// MultipliesFP8 reports whether MatMul takes operands of these specs as they
// are. Any others are widened to BF16 first.
func (i Info) MultipliesFP8(a, b quant.Spec) bool {
	for _, s := range []quant.Spec{a, b} {
		if s.Format.Bits() != 8 || s.ScaleFormat() != quant.FP32 || s.Outliers.Compensate {
			return false
		}
	}
	row, strip, tile := quant.Block{Rows: 1}, quant.Block{Rows: 1, Cols: 128}, quant.Block{Rows: 128, Cols: 128}
	switch [2]quant.Block{a.Block, b.Block} {
	case [2]quant.Block{}:
		return i.FP8
	case [2]quant.Block{row, row}, [2]quant.Block{strip, strip}, [2]quant.Block{strip, tile}:
		return i.ScaledFP8
	default:
		return false
	}
}
