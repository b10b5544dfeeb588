package cublaslt

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/octocoral-ml/octocoral/quant"
)

// Alignment is the multiple of bytes at which every matrix, row, bias and array
// of scales must start.
const Alignment = 16

// Scaling is a cublasLtMatmulMatrixScale_t: how an FP8 factor of outer x K
// elements is scaled, by FP32 numbers.
type Scaling int32

// Below, b(n) is ceil(n/128) and p(n) is n rounded up to a multiple of 4.
const (
	ByTensor Scaling = 0 // one scale, or none
	ByRow    Scaling = 3 // outer scales
	ByStrip  Scaling = 4 // 1x128 blocks: b(K) x p(outer) scales
	ByTile   Scaling = 5 // 128x128 blocks: b(outer) x p(b(K)) scales
)

// Factor describes one side of a product.
type Factor struct {
	Format     quant.Format
	Transposed bool // stored as K x outer
	Scaling    Scaling
}

// Problem is Out = alpha A Bᵀ + Bias + beta Addend, where A is M x K and B is
// N x K. It is all that the choice of an algorithm depends on.
type Problem struct {
	M, N, K      int
	A, B         Factor
	Out          quant.Format // Bias's and Addend's too
	Bias, Addend bool
	// DeviceScalars says that alpha and beta are in device memory. Otherwise alpha
	// is 1, and beta is 1 with an Addend.
	DeviceScalars    bool
	FastAccumulation bool
	// Batch, if above 1, is the number of products, whose matrices follow one another.
	Batch int
}

func (p Problem) String() string {
	return fmt.Sprintf("the %dx%dx%d product of %v and %v into %v", p.M, p.N, p.K, p.A.Format, p.B.Format, p.Out)
}

// Addresses say where a Problem's tensors are on the device. Absent ones are 0.
type Addresses struct {
	A, B, AScales, BScales, Out, Bias, Addend, Alpha, Beta uintptr
	// Workspace, of WorkspaceSize bytes, replaces the handle's.
	Workspace uintptr
}

// Values from cublasLt.h and library_types.h.
const (
	computeFP32  = 68 // never TF32
	epilogueBias = 4

	setPointerMode      = 2
	setTransposeLeft    = 3
	setTransposeRight   = 4
	setEpilogue         = 7
	setBias             = 8
	setLeftScales       = 17
	setRightScales      = 18
	setFastAccumulation = 25
	setBiasType         = 26
	setLeftScaling      = 31
	setRightScaling     = 32

	setBatchCount  = 5 // of a layout
	setBatchStride = 6
)

var dataTypes = map[quant.Format]int32{quant.FP32: 0, quant.BF16: 14, quant.E4M3: 28, quant.E5M2: 29}

// descriptors state a Problem as cuBLASLt sees it. Its matrices are column-major,
// so it computes Outᵀ = B Aᵀ: B is on the left.
type descriptors struct{ operation, left, right, out uintptr }

// attributes sets a descriptor's attributes, and keeps the first failure.
type attributes struct {
	descriptor uintptr
	set        setter
	status     Status
}

// setIf sets an attribute if it is wanted. Old versions do not know them all.
func setIf[T any](a *attributes, wanted bool, attribute int32, value T) {
	if wanted && a.status == 0 {
		a.status = a.set(a.descriptor, attribute, unsafe.Pointer(&value), unsafe.Sizeof(value))
	}
}

func (l *Library) describe(p Problem, at Addresses) (descriptors, error) {
	var d descriptors
	a := attributes{set: l.SetOperation, status: l.CreateOperation(&d.operation, computeFP32, dataTypes[quant.FP32])}
	a.descriptor = d.operation
	setIf(&a, !p.B.Transposed, setTransposeLeft, int32(1))
	setIf(&a, p.A.Transposed, setTransposeRight, int32(1))
	setIf(&a, p.DeviceScalars, setPointerMode, int32(1))
	setIf(&a, p.FastAccumulation, setFastAccumulation, int8(1))
	setIf(&a, p.Bias, setEpilogue, int32(epilogueBias))
	setIf(&a, p.Bias, setBiasType, dataTypes[p.Out])
	setIf(&a, p.Bias, setBias, at.Bias)
	setIf(&a, p.B.Scaling != ByTensor, setLeftScaling, p.B.Scaling)
	setIf(&a, p.A.Scaling != ByTensor, setRightScaling, p.A.Scaling)
	setIf(&a, at.BScales != 0, setLeftScales, at.BScales)
	setIf(&a, at.AScales != 0, setRightScales, at.AScales)

	layout := func(out *uintptr, f Factor, rows, cols int) error {
		if f.Transposed {
			rows, cols = cols, rows
		}
		matrix := attributes{set: l.SetLayout, status: l.CreateLayout(out, dataTypes[f.Format], cols, rows, cols)}
		matrix.descriptor = *out
		setIf(&matrix, p.Batch > 1, setBatchCount, int32(p.Batch))
		setIf(&matrix, p.Batch > 1, setBatchStride, int64(rows*cols))
		return l.check(matrix.status, "laying out a matrix")
	}
	err := errors.Join(
		l.check(a.status, "describing a product"),
		layout(&d.left, p.B, p.N, p.K),
		layout(&d.right, p.A, p.M, p.K),
		layout(&d.out, Factor{Format: p.Out}, p.M, p.N))
	if err != nil {
		l.destroy(d)
	}
	return d, err
}

func (l *Library) destroy(d descriptors) {
	for _, layout := range []uintptr{d.left, d.right, d.out} {
		if layout != 0 {
			l.DestroyLayout(layout)
		}
	}
	if d.operation != 0 {
		l.DestroyOperation(d.operation)
	}
}
