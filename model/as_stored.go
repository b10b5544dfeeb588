package model

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/decode"
	"github.com/octocoral-ml/octocoral/quant"
)

// asStored puts a file's matrices on a device, at the width that they have in the file.
type asStored struct {
	storedWeights
	network *decode.Network
	weights map[string]weight
	// piece is all the host memory that a matrix passes through.
	piece []byte
}

// readFrom has f take every weight from the files, and not from its parameter.
func (f *freezer) readFrom(files storedWeights, c Config) {
	const pieceBytes = 1 << 20
	s := &asStored{files, f.Network, map[string]weight{}, make([]byte, pieceBytes)}
	var bits int64
	for _, w := range c.weights() {
		stored, err := s.formOf(w.parts[0])
		f.Scope.Fail(err)
		s.weights[w.name], bits = w, bits+int64(w.rows())*int64(w.cols)*int64(stored.spec.Format.Bits())
	}
	if err := f.Scope.Heap.CheckMemory(bits / 8); err != nil {
		f.Scope.Fail(fmt.Errorf("the weights of %s: %w; use a smaller model, or an export in a narrower format", s.path, err))
	}
	f.values = func(p *autograd.Param) ([]float32, error) { return s.read(s.weights[p.Name()]) }
	f.matrix = func(p *autograd.Param, _ string, _ quant.Recipe) backend.Packed {
		matrix, err := s.matrix(s.weights[p.Name()])
		f.Scope.Fail(err)
		return matrix
	}
}

// form is how a part is stored. Parts of one form can be stacked as they are.
type form struct {
	spec   quant.Spec
	global float32
}

func (s *asStored) formOf(p part) (f form, err error) {
	name := s.locate(p)
	if s.isPacked(name) {
		f.global, err = s.globalScale(name)
		f.spec = packedSpecs[s.packing]
	} else if info, _ := s.holder[name].Info(name); info.DType == checkpoint.BF16 || info.DType == checkpoint.F32 {
		f.spec.Format, _ = info.DType.Format()
	} else {
		f.spec.Format = quant.FP16
	}
	return f, err
}

func (s *asStored) matrix(w weight) (backend.Packed, error) {
	if err := s.network.Scope.Err(); err != nil {
		return backend.Packed{}, err
	}
	var forms []form
	for _, p := range w.parts {
		f, err := s.formOf(p)
		if err != nil {
			return backend.Packed{}, err
		}
		forms = append(forms, f)
	}
	f, scope := forms[0], s.network.Scope
	if mixed := len(slices.Compact(forms)) > 1; mixed || s.transposes(w) || f.spec.Format == quant.FP16 {
		values, err := s.read(w)
		if mixed || f.spec.Format != quant.BF16 {
			f.spec.Format = quant.FP32 // which has the values of them all
		}
		return s.network.Plain(values, f.spec.Format, w.cols), err
	}
	matrix, first := scope.PlacePacked(backend.NewPacked(f.spec, w.rows(), w.cols), backend.ForWeights), 0
	for _, p := range w.parts {
		if scope.Err() == nil {
			scope.Fail(s.copyPart(matrix, first, p))
		}
		first += p.rows
	}
	if matrix.Scale.Present() && scope.Err() == nil {
		return matrix, backend.WriteFloats(scope.Heap, matrix.Scale, []float32{1 / f.global, 0})
	}
	return matrix, nil
}

// copyPart fills a matrix's rows from first on.
func (s *asStored) copyPart(to backend.Packed, first int, p part) error {
	name, codes := s.locate(p), to.Codes.Slice(first, p.rows)
	if !to.BlockScales.Present() {
		return s.copyCodes(codes, name, nil)
	}
	tensors, scales := packedTensors(s.packing, name, p.rows, codes.Cols), to.BlockScales.Slice(first, p.rows)
	if scales.Format == quant.E4M3 {
		return cmp.Or(s.copyCodes(codes, tensors[0].Name, nil), s.copyCodes(scales, tensors[1].Name, checkScaleCodes))
	} else if err := s.copyCodes(codes, tensors[0].Name, checkFP8Codes); err != nil {
		return err
	}
	values, err := s.scales(name)
	if err != nil {
		return err
	}
	return backend.WriteFloats(s.network.Scope.Heap, scales, values)
}

// The products take codes as they come, and would read a NaN, or a scale's sign, as a number.
func checkFP8Codes(codes []byte) error {
	if bytes.IndexByte(codes, 0x7F) >= 0 || bytes.IndexByte(codes, 0xFF) >= 0 {
		return errors.New("it holds NaN: get the file again")
	}
	return nil
}

func checkScaleCodes(codes []byte) error {
	if slices.Max(codes) >= 0x7F {
		return errors.New("it holds NaN or a negative scale: get the file again")
	}
	return nil
}

// copyCodes takes an optional check.
func (s *asStored) copyCodes(to backend.Tensor, name string, check func([]byte) error) error {
	from, err := s.holder[name].Reader(name)
	for left := to.Size(); left > 0 && err == nil; left -= len(s.piece) {
		piece := s.piece[:min(left, len(s.piece))]
		if _, err = io.ReadFull(from, piece); err == nil && check != nil {
			err = check(piece)
		}
		if err == nil {
			place := backend.Tensor{Buffer: to.Buffer, Offset: to.Offset + to.Size() - left, Rows: 1, Cols: len(piece), Format: quant.E4M3}
			err = s.network.Scope.Heap.Write(place, piece)
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %s: %w", s.path, name, err)
	}
	return nil
}
