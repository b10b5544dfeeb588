package model

import (
	"cmp"
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

// A packed matrix is laid out as the compressed-tensors package lays it out:
//
//	FP8    weight (E4M3) · weight_scale (one a row)
//	NVFP4  weight_packed (E2M1, two to a byte) · weight_scale (E4M3, one to 16) / weight_global_scale
const (
	codesSuffix  = "_packed"
	scaleSuffix  = "_scale"
	globalSuffix = "_global_scale"
	nvfp4Block   = 16
)

var packedSpecs = map[Format]quant.Spec{
	FP8:   {Format: quant.E4M3, Block: quant.Block{Rows: 1}},
	NVFP4: {Format: quant.E2M1, Block: quant.Block{Rows: 1, Cols: nvfp4Block}, Scale: quant.ScaleTwoLevel, FitScales: true},
}

// packedTensors describes a packed matrix: its codes, its scales, and any global scale.
// No DType is any of F32, F16 and BF16.
func packedTensors(format Format, name string, rows, cols int) []checkpoint.Tensor {
	if format == FP8 {
		return []checkpoint.Tensor{{Name: name, DType: checkpoint.F8E4M3, Shape: []int{rows, cols}}, {Name: name + scaleSuffix, Shape: []int{rows, 1}}}
	}
	return []checkpoint.Tensor{
		{Name: name + codesSuffix, DType: "U8", Shape: []int{rows, (cols + 1) / 2}},
		{Name: name + scaleSuffix, DType: checkpoint.F8E4M3, Shape: []int{rows, (cols + nvfp4Block - 1) / nvfp4Block}},
		{Name: name + globalSuffix, Shape: []int{1}},
	}
}

// isPacked goes by the tensors, since a packed model may leave any of its layers as they were.
func (s storedWeights) isPacked(name string) bool {
	return s.packing != "" && (s.has(name+scaleSuffix) || s.has(name+codesSuffix))
}

// scales returns a packed matrix's weight_scale.
func (s storedWeights) scales(name string) ([]float32, error) {
	scales, err := s.floats(name + scaleSuffix)
	if err == nil && !numeric.AllFinite(scales) {
		err = s.corruptScales(name)
	}
	return scales, err
}

// globalScale returns what divides all of a packed matrix's values.
func (s storedWeights) globalScale(name string) (float32, error) {
	if s.packing != NVFP4 {
		return 1, nil
	}
	global, err := s.floats(name + globalSuffix)
	if err != nil {
		return 0, err
	} else if !(global[0] > 0) || !numeric.Finite(global[0]) {
		return 0, s.corruptScales(name)
	}
	return global[0], nil
}

func (s storedWeights) corruptScales(name string) error {
	return fmt.Errorf("%s: the scales of %s are corrupt: get the file again", s.path, name)
}

func (s storedWeights) unpack(name string, rows, cols int) ([]float32, error) {
	stored, spec := packedTensors(s.packing, name, rows, cols)[0].Name, packedSpecs[s.packing]
	codes, codesErr := s.holder[stored].Bytes(stored)
	scales, scalesErr := s.scales(name)
	global, globalErr := s.globalScale(name)
	if err := cmp.Or(codesErr, scalesErr, globalErr); err != nil {
		return nil, err
	}
	var decoded [256]float32
	for code := range 1 << spec.Format.Bits() {
		decoded[code] = spec.Format.Decode(uint32(code))
	}
	values, packed := make([]float32, rows*cols), quant.Tensor{Spec: spec, Rows: rows, Cols: cols, Codes: codes}
	across, block := len(scales)/rows, cols
	if s.packing == NVFP4 {
		block = nvfp4Block
	}
	for at, scale := range scales {
		row, first := at/across, at%across*block
		for col := first; col < min(first+block, cols); col++ {
			values[row*cols+col] = float32(decoded[packed.Code(row, col)]*scale) / global
		}
	}
	return values, nil
}

// pack quantizes a weight whole, and then cuts it into its parts. So q, k and v share a
// global scale, as do the gate and up, which lets a server fuse them again.
func pack(format Format, l layout, w weight, values []float32) (tensors []checkpoint.Tensor, err error) {
	if !numeric.AllFinite(values) {
		return nil, fmt.Errorf("%s holds NaN or Inf, which its codes would hide: use an earlier checkpoint", w.name)
	}
	quantize := quantizeFP8
	if format == NVFP4 {
		quantize = quantizeNVFP4
	}
	q, err := quantize(values, w.cols)
	if err != nil {
		return nil, err
	}
	rowBytes, rowScales, first := len(q.Codes)/q.Rows, len(q.BlockScales)/q.Rows, 0
	for _, p := range w.parts {
		own := packedTensors(format, l.nameOf(p), p.rows, w.cols)
		own[0].Data = q.Codes[first*rowBytes:][:p.rows*rowBytes]
		scales := q.BlockScales[first*rowScales:][:p.rows*rowScales]
		if format == FP8 {
			own[1] = checkpoint.FromFloat32(own[1].Name, scales, own[1].Shape...)
		} else {
			own[1].Data = encode(scales, quant.E4M3)
			own[2] = checkpoint.FromFloat32(own[2].Name, []float32{numeric.GlobalScale(q.Amax, quant.E2M1)}, 1)
		}
		tensors, first = slices.Concat(tensors, own), first+p.rows
	}
	return tensors, nil
}

// quantizeFP8 rounds each row's scale to BF16, since a loader may. A power of two would survive
// that too, but put one in 16 of a BF16 model's weights on a tie, which the slightest tuning
// then tips by half a step: that magnifies what was learnt.
func quantizeFP8(values []float32, cols int) (*quant.Tensor, error) {
	const leastAmax = 1e-12
	q := &quant.Tensor{Rows: len(values) / cols, Cols: cols, Codes: make([]byte, 0, len(values))}
	for row := range slices.Chunk(values, cols) {
		scale := quant.BF16.Round(max(numeric.Amax(row), leastAmax) / quant.E4M3.Max())
		for _, value := range row {
			q.Codes = append(q.Codes, byte(quant.E4M3.Encode(value/scale)))
		}
		q.BlockScales = append(q.BlockScales, scale)
	}
	return q, nil
}

// quantizeNVFP4 gives the reference quantizer's bits, on all the cores.
func quantizeNVFP4(values []float32, cols int) (*quant.Tensor, error) {
	v, err := autograd.Upload(nil, tensor.New(tensor.WithShape(len(values)/cols, cols), tensor.WithBacking(values)), quant.FP32)
	if err != nil {
		return nil, err
	}
	defer v.Free()
	q, err := autograd.Quantize(v, packedSpecs[NVFP4])
	if err != nil {
		return nil, err
	}
	defer q.Free()
	return q.Download()
}

func encode(values []float32, format quant.Format) []byte {
	codes := make([]byte, len(values)*format.Bits()/8)
	for i, value := range values {
		numeric.PutCode(codes, format.Bits(), i, format.Encode(value))
	}
	return codes
}
