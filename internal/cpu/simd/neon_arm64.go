package simd

// stripNEON is Product for up to Strip rows. Strides are in bytes, and addend and
// bias may be nil.
//
//go:noescape
func stripNEON(c, a, b, addend, bias *float32, cStride, aStride, aStep, bStride, bPanel, addendStride, depth, panels, rows int, alpha float32)
