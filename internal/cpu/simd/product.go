package simd

import "unsafe"

const (
	// Panel is the number of columns that the product's kernels compute at once.
	Panel = 16
	// Strip is the most rows that they compute at once.
	Strip = 6
)

// PanelsAtOnce returns the multiple of panels that Product is fastest on.
func PanelsAtOnce() int {
	if avx512 {
		return 4
	}
	return 1
}

// Product is C = Alpha * A B + Bias + Addend, for operands that are in cache. An
// element's bits do not depend on Rows, Panels or its place among them.
type Product struct {
	// Rows, Panels and Depth are at least 1. C is Rows x Panels*Panel.
	Rows, Panels, Depth int
	C                   Matrix
	// A's element (i, k) is at i*A.Stride + k*AStep.
	A     Matrix
	AStep int
	// B's first panel is Depth x Panel, and each starts BPanel elements after the last.
	B      Matrix
	BPanel int
	Alpha  float32
	// Bias is an optional row. The optional Addend has C's shape, and may be C.
	Bias   []float32
	Addend Matrix
	// Ahead, optional, is memory that will be needed next. It is fetched bit by bit during each strip.
	Ahead *[2]Stream
}

// Stream is Strip cache lines for each panel: an address, and the bytes from line to line and from panel to panel.
type Stream = [3]uintptr

// StreamOf starts at the first of some bytes. It may run past their end.
func StreamOf(bytes []byte, line, panel int) Stream {
	return Stream{uintptr(unsafe.Pointer(unsafe.SliceData(bytes))), uintptr(line), uintptr(panel)}
}

// From returns the product with its C and its Addend from a row on.
func (p Product) From(row int) Product {
	if p.C = p.C.From(row, 0); p.Addend.Data != nil {
		p.Addend = p.Addend.From(row, 0)
	}
	return p
}

// StripOf returns how many of the rows that are left to take next. Fewer than four
// leave the multipliers idle, so eight are split evenly.
func StripOf(left int) int {
	if left == 8 {
		return 4
	}
	return min(Strip, left)
}

// Run computes the product, a strip of rows at a time.
func (p *Product) Run() {
	p.checkBounds()
	for row := 0; row < p.Rows; {
		rows := StripOf(p.Rows - row)
		if avx2 || neon {
			p.vectorStrip(row, rows)
		} else {
			p.plainStrip(row, rows)
		}
		row += rows
	}
}

func (p *Product) checkBounds() {
	last := p.Panels*Panel - 1
	_ = p.C.Data[(p.Rows-1)*p.C.Stride+last]
	_ = p.A.Data[(p.Rows-1)*p.A.Stride+(p.Depth-1)*p.AStep]
	_ = p.B.Data[(p.Panels-1)*p.BPanel+(p.Depth-1)*p.B.Stride+Panel-1]
	if p.Bias != nil {
		_ = p.Bias[last]
	}
	if p.Addend.Data != nil {
		_ = p.Addend.Data[(p.Rows-1)*p.Addend.Stride+last]
	}
}

type stripRoutines = [Strip]func(c, a, b, addend, bias *float32, ahead *[2]Stream, cStride, aStride, aStep, bStride, bPanel, addendStride, depth, width int, alpha float32)

// broadStrips take their panels in fours.
var (
	stripsAVX2   = stripRoutines{strip1AVX2, strip2AVX2, strip3AVX2, strip4AVX2, strip5AVX2, strip6AVX2}
	stripsAVX512 = stripRoutines{strip1AVX512, strip2AVX512, strip3AVX512, strip4AVX512, strip5AVX512, strip6AVX512}
	broadStrips  = stripRoutines{broadStrip1AVX512, broadStrip2AVX512, broadStrip3AVX512, broadStrip4AVX512, broadStrip5AVX512, broadStrip6AVX512}
)

func (p *Product) vectorStrip(row, rows int) {
	for first := 0; first < p.Panels; {
		routines, panels, col := &stripsAVX2, p.Panels-first, first*Panel
		if avx512 && panels >= 4 {
			routines, panels = &broadStrips, panels&^3
		} else if avx512 {
			routines = &stripsAVX512
		}
		var addend, bias *float32
		if p.Addend.Data != nil {
			addend = &p.Addend.Data[row*p.Addend.Stride+col]
		}
		if p.Bias != nil {
			bias = &p.Bias[col]
		}
		c, a, b := &p.C.Data[row*p.C.Stride+col], &p.A.Data[row*p.A.Stride], &p.B.Data[first*p.BPanel]
		if first += panels; neon {
			stripNEON(c, a, b, addend, bias, 4*p.C.Stride, 4*p.A.Stride, 4*p.AStep, 4*p.B.Stride, 4*p.BPanel, 4*p.Addend.Stride, p.Depth, panels, rows, p.Alpha)
		} else {
			routines[rows-1](c, a, b, addend, bias, p.Ahead, 4*p.C.Stride, 4*p.A.Stride, 4*p.AStep, 4*p.B.Stride, 4*p.BPanel, 4*p.Addend.Stride, p.Depth, 4*Panel*panels, p.Alpha)
		}
	}
}

func (p *Product) plainStrip(first, rows int) {
	for col := 0; col < p.Panels*Panel; col += Lanes {
		b := p.B.Data[col/Panel*p.BPanel+col%Panel:]
		for row := first; row < first+rows; row++ {
			for j, sum := range rowByColumns(p.A.Data[row*p.A.Stride:], b, p.AStep, p.B.Stride, p.Depth) {
				sum *= p.Alpha
				if p.Bias != nil {
					sum += p.Bias[col+j]
				}
				if p.Addend.Data != nil {
					sum += p.Addend.Data[row*p.Addend.Stride+col+j]
				}
				p.C.Data[row*p.C.Stride+col+j] = sum
			}
		}
	}
}

// rowByColumns names its sums, because Go keeps no array in registers.
func rowByColumns(a, b []float32, aStep, bStride, depth int) [Lanes]float32 {
	var s0, s1, s2, s3, s4, s5, s6, s7 float32
	for i, j := 0, 0; depth > 0; i, j, depth = i+aStep, j+bStride, depth-1 {
		x, y := a[i], b[j:j+Lanes:j+Lanes]
		s0, s1, s2, s3 = s0+x*y[0], s1+x*y[1], s2+x*y[2], s3+x*y[3]
		s4, s5, s6, s7 = s4+x*y[4], s5+x*y[5], s6+x*y[6], s7+x*y[7]
	}
	return [Lanes]float32{s0, s1, s2, s3, s4, s5, s6, s7}
}
