package recipe

import "github.com/octocoral-ml/octocoral/quant"

var (
	byRow    = quant.Block{Rows: 1}
	byColumn = quant.Block{Cols: 1}

	e5m2           = quant.Spec{Format: quant.E5M2}
	e4m3PowerOfTwo = quant.Spec{Format: quant.E4M3, Scale: quant.ScalePowerOfTwo}
	e4m3Row        = quant.Spec{Format: quant.E4M3, Block: byRow, Scale: quant.ScalePowerOfTwo, Epsilon: 1e-12}
	e4m3Strip      = quant.Spec{Format: quant.E4M3, Block: quant.Block{Rows: 1, Cols: 128}, Scale: quant.ScalePowerOfTwo}
	e4m3Tile       = quant.Spec{Format: quant.E4M3, Block: quant.Block{Rows: 128, Cols: 128}, Scale: quant.ScalePowerOfTwo}
	e4m3Quantile   = quant.Spec{Format: quant.E4M3, Scale: quant.ScaleQuantile, Quantile: 0.999}
	mxfp8          = quant.Spec{Format: quant.E4M3, Block: quant.Block{Rows: 1, Cols: 32}, Scale: quant.ScaleMXUp}
	mxfp4          = quant.Spec{Format: quant.E2M1, Block: quant.Block{Rows: 1, Cols: 32}, Scale: quant.ScaleMXDown}
	nvfp4          = quant.Spec{Format: quant.E2M1, Block: quant.Block{Rows: 1, Cols: 16}, Scale: quant.ScaleTwoLevel}
	nvfp4Tile      = quant.Spec{Format: quant.E2M1, Block: quant.Block{Rows: 16, Cols: 16}, Scale: quant.ScaleTwoLevel}
	nvfp4Fitted    = quant.Spec{Format: quant.E2M1, Block: quant.Block{Rows: 1, Cols: 16}, Scale: quant.ScaleTwoLevel, FitScales: true}
	e2m1Fitted     = quant.Spec{Format: quant.E2M1, Block: quant.Block{Rows: 1, Cols: 8}, Scale: quant.ScaleTwoLevel, FitScales: true}
	e2m1Row        = quant.Spec{Format: quant.E2M1, Block: byRow}
)

var schemes = catalog[quant.Spec]{
	{"e4m3", quant.Spec{Format: quant.E4M3}},
	{"e5m2", e5m2},
	{"e4m3-pow2", e4m3PowerOfTwo},
	{"e4m3-row", e4m3Row},
	{"e4m3-1x128", e4m3Strip},
	{"e4m3-128x128", e4m3Tile},
	{"e4m3-quantile", e4m3Quantile},
	{"mxfp8", mxfp8},
	{"mxfp4", mxfp4},
	{"nvfp4", nvfp4},
	{"nvfp4-16x16", nvfp4Tile},
	{"e2m1-row", e2m1Row},
}

// Schemes returns the names that [Scheme] knows.
func Schemes() []string { return schemes.names() }

// Scheme returns the named way to quantize one matrix, in any letter case.
func Scheme(name string) (quant.Spec, error) { return schemes.find("scheme", name) }
