package simd

// stripNEON is Product for up to Strip rows. Strides are in bytes, and addend and
// bias may be nil.
//
//go:noescape
func stripNEON(c, a, b, addend, bias *float32, cStride, aStride, aStep, bStride, bPanel, addendStride, depth, panels, rows int, alpha float32)

//go:noescape
func dots32NEON(out, x *float32, codes, scales *byte, tables *[3][16]byte, outStride, xStride, stride, scaleStride, scaleStep, count, depth, shift int, mask uint32, factor float32)

//go:noescape
func dots16NEON(out, x *float32, codes, scales *byte, tables *[3][16]byte, outStride, xStride, stride, scaleStride, scaleStep, count, depth, shift int, mask uint32, factor float32)

//go:noescape
func dots8NEON(out, x *float32, codes, scales *byte, tables *[3][16]byte, outStride, xStride, stride, scaleStride, scaleStep, count, depth, shift int, mask uint32, factor float32)

//go:noescape
func dots4NEON(out, x *float32, codes, scales *byte, tables *[3][16]byte, outStride, xStride, stride, scaleStride, scaleStep, count, depth, shift int, mask uint32, factor float32)
