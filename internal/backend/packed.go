package backend

import (
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

// Packed is a quant.Tensor in device memory. A plain FP32 or BF16 matrix is a
// Packed with nothing but Codes, and perhaps a Scale.
type Packed struct {
	Spec  quant.Spec
	Codes Tensor
	// BlockScales is the grid of blocks, in Spec.ScaleFormat(). It is absent when
	// the tensor is one block.
	BlockScales Tensor
	// Scale is FP32 1x2: the factor of the whole tensor, then its amax. It is
	// present for one block and for two-level scales.
	Scale Tensor
	// The residual is groups x slots (see numeric.Groups). A group's outliers come
	// first, by position; its spare slots hold position 0 and value +0.
	OutlierPositions Tensor // Uint16, or Int32 in longer groups
	OutlierValues    Tensor // BF16
}

// Plain wraps an unscaled matrix.
func Plain(t Tensor) Packed { return Packed{Spec: quant.Spec{Format: t.Format}, Codes: t} }

// NewPacked lays out, in buffers that have no place yet, what spec makes of a
// rows x cols matrix.
func NewPacked(spec quant.Spec, rows, cols int) Packed {
	if spec.Hadamard {
		cols = RoundUp(cols, numeric.HadamardRun)
	}
	p := Packed{Spec: spec, Codes: NewTensor(spec.Format, rows, cols)}
	if spec.Format == quant.FP32 || spec.Format == quant.BF16 {
		return p
	}
	if spec.Block == (quant.Block{}) || spec.Scale == quant.ScaleTwoLevel {
		p.Scale = NewTensor(quant.FP32, 1, 2)
	}
	if spec.Block != (quant.Block{}) {
		down, across := spec.Block.Grid(rows, cols)
		p.BlockScales = NewTensor(spec.ScaleFormat(), down, across)
	}
	if groups := numeric.OutlierGroups(spec, rows, cols); spec.Outliers.Compensate && groups.Slots() > 0 {
		position := Uint16
		if groups.Length > 1<<16 {
			position = Int32
		}
		p.OutlierPositions = NewTensor(position, groups.Count, groups.Slots())
		p.OutlierValues = NewTensor(quant.BF16, groups.Count, groups.Slots())
	}
	return p
}

// Present reports whether an optional Packed was given.
func (p Packed) Present() bool { return p.Codes.Present() }

// Memory moves bytes between the host and a device. Both calls return once the
// host's slice is free to reuse, and are ordered with the programs that run.
type Memory interface {
	Write(dst Tensor, src []byte) error
	Read(dst []byte, src Tensor) error
}

// Readback is a tensor, and where on the host its bytes go.
type Readback struct {
	Dst []byte
	Src Tensor
}

// BatchReader is a Memory that can make several small reads with one wait.
type BatchReader interface {
	ReadAll(reads []Readback) error
}

// ReadFloats returns the values of an unscaled tensor of any number format.
func ReadFloats(m Memory, t Tensor) ([]float32, error) {
	if t.Format == quant.FP32 {
		values := make([]float32, t.Len())
		return values, m.Read(Bytes(values), t)
	}
	host := quant.Tensor{Spec: quant.Spec{Format: t.Format}, Rows: t.Rows, Cols: t.Cols, Codes: make([]byte, t.Size())}
	if err := m.Read(host.Codes, t); err != nil {
		return nil, err
	}
	values := make([]float32, t.Len())
	for i := range values {
		values[i] = t.Format.Decode(host.Code(i/t.Cols, i%t.Cols))
	}
	return values, nil
}

// WriteFloats rounds values to the tensor's format and stores them.
func WriteFloats(m Memory, t Tensor, values []float32) error {
	if t.Format == quant.FP32 {
		return m.Write(t, Bytes(values))
	}
	codes := make([]byte, t.Size())
	for i, value := range values {
		numeric.PutCode(codes[i/t.Cols*t.RowSize():], t.Format.Bits(), i%t.Cols, t.Format.Encode(value))
	}
	return m.Write(t, codes)
}

// Download copies p to the host.
func (p Packed) Download(m Memory) (*quant.Tensor, error) {
	t := &quant.Tensor{Spec: p.Spec, Rows: p.Codes.Rows, Cols: p.Codes.Cols, Scale: 1, Codes: make([]byte, p.Codes.Size())}
	err := m.Read(t.Codes, p.Codes)
	if err == nil && p.BlockScales.Present() {
		t.BlockScales, err = ReadFloats(m, p.BlockScales)
	}
	if err == nil && p.Scale.Present() {
		var scale [2]float32
		err = m.Read(Bytes(scale[:]), p.Scale)
		t.Scale, t.Amax = scale[0], scale[1]
	}
	if err == nil && p.OutlierValues.Present() {
		t.Residual, err = p.downloadResidual(m)
	}
	return t, err
}

func (p Packed) downloadResidual(m Memory) ([]quant.Outlier, error) {
	values, err := ReadFloats(m, p.OutlierValues)
	if err != nil {
		return nil, err
	}
	positions := make([]byte, p.OutlierPositions.Size())
	if err := m.Read(positions, p.OutlierPositions); err != nil {
		return nil, err
	}
	groups := numeric.OutlierGroups(p.Spec, p.Codes.Rows, p.Codes.Cols)
	var residual []quant.Outlier
	for slot, value := range values {
		if value == 0 {
			continue
		}
		var position int
		if p.OutlierPositions.Format == Uint16 {
			position = int(As[uint16](positions)[slot])
		} else {
			position = int(As[int32](positions)[slot])
		}
		at := slot/groups.Slots()*groups.GroupStride + position*groups.Stride
		residual = append(residual, quant.Outlier{Row: at / p.Codes.Cols, Col: at % p.Codes.Cols, Value: value})
	}
	return residual, nil
}

// Upload copies t, which has p's spec and shape, to the device.
func (p Packed) Upload(m Memory, t *quant.Tensor) error {
	err := m.Write(p.Codes, t.Codes)
	if err == nil && p.BlockScales.Present() {
		err = WriteFloats(m, p.BlockScales, t.BlockScales)
	}
	if err == nil && p.Scale.Present() {
		err = WriteFloats(m, p.Scale, []float32{t.Scale, t.Amax})
	}
	if err == nil && p.OutlierValues.Present() {
		err = p.uploadResidual(m, t.Residual)
	}
	return err
}

func (p Packed) uploadResidual(m Memory, residual []quant.Outlier) error {
	groups := numeric.OutlierGroups(p.Spec, p.Codes.Rows, p.Codes.Cols)
	values := make([]float32, p.OutlierValues.Len())
	positions := make([]byte, p.OutlierPositions.Size())
	used := make([]int, groups.Count)
	for _, o := range residual {
		group, position := o.Row, o.Col
		switch p.Spec.Block {
		case quant.Block{}:
			group, position = 0, o.Row*p.Codes.Cols+o.Col
		case quant.Block{Cols: 1}:
			group, position = o.Col, o.Row
		}
		slot := group*groups.Slots() + used[group]
		used[group]++
		values[slot] = o.Value
		numeric.PutCode(positions, Bits(p.OutlierPositions.Format), slot, uint32(position))
	}
	if err := m.Write(p.OutlierPositions, positions); err != nil {
		return err
	}
	return WriteFloats(m, p.OutlierValues, values)
}

// RoundUp returns the least multiple of step that is at least n.
func RoundUp(n, step int) int { return (n + step - 1) / step * step }
