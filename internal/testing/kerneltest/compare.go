package kerneltest

import (
	"bytes"
	"fmt"
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// tolerance returns how far element i may lie from want. A negative one asks for
// the same bits.
type tolerance func(i int, want float64) float64

var exactly tolerance = func(int, float64) float64 { return -1 }

func (b Bound) tolerance(format quant.Format, magnitudes []float64) tolerance {
	lastPlace := 0x1p-23
	if format == quant.BF16 {
		lastPlace = 0x1p-7
	}
	return func(i int, want float64) float64 {
		absolute := b.Absolute
		if magnitudes != nil {
			absolute *= magnitudes[i]
		}
		return (b.Relative+lastPlace)*math.Abs(want) + absolute
	}
}

// compare describes the first difference between two contents of t's buffer.
func (t namedTensor) compare(got, want []byte, allowed tolerance) error {
	if bytes.Equal(got, want) {
		return nil
	}
	for at := range got {
		if inside := at >= t.Offset && at < t.Offset+t.Size(); !inside && got[at] != want[at] {
			return fmt.Errorf("%s: byte %d was overwritten, outside the tensor's %d bytes", t.name, at-t.Offset, t.Size())
		}
	}
	// Whole bytes are compared, so FP4's spare half byte is an element too.
	cols := t.RowSize() * 8 / backend.Bits(t.Format)
	var first error
	var count int
	for i := range t.Rows * cols {
		gotCode, wantCode := t.code(got, i), t.code(want, i)
		if gotCode == wantCode {
			continue
		}
		gotValue, wantValue := t.value(gotCode), t.value(wantCode)
		limit := allowed(i, wantValue)
		bothNaN := math.IsNaN(gotValue) && math.IsNaN(wantValue) && backend.Bits(t.Format) > 8
		if bothNaN || !math.IsInf(wantValue, 0) && math.Abs(gotValue-wantValue) <= limit {
			continue
		}
		if count++; first == nil {
			first = fmt.Errorf("%s[%d, %d] is %.9g (%#x), want %.9g (%#x) within %.3g",
				t.name, i/cols, i%cols, gotValue, gotCode, wantValue, wantCode, max(limit, 0))
		}
	}
	if first != nil {
		return fmt.Errorf("%w; %d of %dx%d differ", first, count, t.Rows, t.Cols)
	}
	return nil
}

func (t namedTensor) code(buffer []byte, i int) (code uint32) {
	bits := backend.Bits(t.Format)
	at := t.Offset + i*bits/8
	if bits == 4 {
		return uint32(buffer[at]) >> (i % 2 * 4) & 15
	}
	for j, b := range buffer[at:][:bits/8] {
		code |= uint32(b) << (8 * j)
	}
	return code
}

func (t namedTensor) value(code uint32) float64 {
	if t.Format == backend.Int32 || t.Format == backend.Uint16 {
		return float64(code)
	}
	return float64(t.Format.Decode(code))
}

// whole returns all the bytes of a buffer, guards included, as a tensor.
func whole(buffer *backend.Buffer) backend.Tensor {
	return backend.Tensor{Buffer: buffer, Rows: 1, Cols: buffer.Size, Format: quant.E4M3}
}

func fillPoison(host []byte) {
	for i := range host {
		host[i] = poison
	}
}

// addMagnitudes adds the magnitudes in an optional tensor to sums, repeating it if
// it is shorter.
func addMagnitudes(sums []float64, t backend.Tensor) []float64 {
	if values := Values(t); values != nil {
		for i := range sums {
			sums[i] += math.Abs(float64(values[i%len(values)]))
		}
	}
	return sums
}

// sumBound is the bound of a gradient that sums, in FP32 and in any order, terms
// whose magnitudes add adds up.
func sumBound(g backend.Gradient, add func(sums []float64)) Bound {
	return Bound{Absolute: 0x1p-18, Magnitudes: func() []float64 {
		sums := make([]float64, g.Len())
		add(sums)
		if g.Accumulate {
			addMagnitudes(sums, g.Tensor)
		}
		return sums
	}}
}

// columnSumBound is the bound of the sums of x's columns.
func columnSumBound(g backend.Gradient, x backend.Tensor) Bound {
	return sumBound(g, func(sums []float64) {
		for i, value := range Values(x) {
			sums[i%x.Cols] += math.Abs(float64(value))
		}
	})
}
