package kerneltest

import "github.com/octocoral-ml/octocoral/quant"

var (
	byRow, byColumn = quant.Block{Rows: 1}, quant.Block{Cols: 1}
	strip8          = quant.Block{Rows: 1, Cols: 8}
	strip16         = quant.Block{Rows: 1, Cols: 16}
	strip32         = quant.Block{Rows: 1, Cols: 32}
	strip128        = quant.Block{Rows: 1, Cols: 128}
	clamped         = quant.Outliers{Quantile: 0.99}
	compensated     = quant.Outliers{Quantile: 0.99, Compensate: true}
)

const (
	powerOfTwo = quant.ScalePowerOfTwo
	stochastic = quant.RoundStochastic
	// seed has bits in both halves, as Philox's key has two words.
	seed = 0x9E3779B97F4A7C15
)

// schemes are the quantizers under test, by name.
var schemes = map[string]quant.Spec{
	"e4m3":    {Format: quant.E4M3},
	"e5m2":    {Format: quant.E5M2},
	"pow2":    {Format: quant.E4M3, Scale: powerOfTwo},
	"epsilon": {Format: quant.E5M2, Epsilon: 0.3},

	"delayed":          {Format: quant.E4M3, History: quant.History{Length: 3}},
	"delayed-margin":   {Format: quant.E5M2, History: quant.History{Length: 1024, Margin: 2, MostRecent: true}},
	"delayed-hadamard": {Format: quant.E4M3, History: quant.History{Length: 3}, Hadamard: true},
	"delayed-warm-up":  {Format: quant.E4M3, Scale: powerOfTwo, History: quant.History{Length: 2, WarmUp: true}},

	"row":          {Format: quant.E4M3, Block: byRow, Scale: powerOfTwo, Epsilon: 1e-12},
	"column":       {Format: quant.E4M3, Block: byColumn},
	"1x128":        {Format: quant.E4M3, Block: strip128, Scale: powerOfTwo},
	"1x128-e5m2":   {Format: quant.E5M2, Block: strip128},
	"128x128":      {Format: quant.E4M3, Block: quant.Block{Rows: 128, Cols: 128}, Scale: powerOfTwo},
	"quantile":     {Format: quant.E4M3, Scale: quant.ScaleQuantile, Quantile: 0.999},
	"mx-up":        {Format: quant.E4M3, Block: strip32, Scale: quant.ScaleMXUp},
	"mx-down":      {Format: quant.E5M2, Block: strip32, Scale: quant.ScaleMXDown},
	"mxfp4":        {Format: quant.E2M1, Block: strip32, Scale: quant.ScaleMXDown},
	"mxfp4-random": {Format: quant.E2M1, Block: strip32, Scale: quant.ScaleMXUp, Hadamard: true, Rounding: stochastic, Seed: 7},

	"nvfp4":            {Format: quant.E2M1, Block: strip16, Scale: quant.ScaleTwoLevel},
	"nvfp4-16x16":      {Format: quant.E2M1, Block: quant.Block{Rows: 16, Cols: 16}, Scale: quant.ScaleTwoLevel},
	"nvfp4-hadamard":   {Format: quant.E2M1, Block: strip16, Scale: quant.ScaleTwoLevel, Hadamard: true},
	"nvfp4-stochastic": {Format: quant.E2M1, Block: strip16, Scale: quant.ScaleTwoLevel, Rounding: stochastic, Seed: seed},
	"nvfp4-random":     {Format: quant.E2M1, Block: strip16, Scale: quant.ScaleTwoLevel, Hadamard: true, Rounding: stochastic, Seed: seed},

	"fitted":          {Format: quant.E2M1, Block: strip8, Scale: quant.ScaleTwoLevel, FitScales: true},
	"1x8":             {Format: quant.E2M1, Block: strip8, Scale: quant.ScaleTwoLevel},
	"fitted-hadamard": {Format: quant.E1M2, Block: strip16, Scale: quant.ScaleTwoLevel, FitScales: true, Hadamard: true},
	"fitted-signs":    {Format: quant.E2M1, Block: strip16, Scale: quant.ScaleTwoLevel, FitScales: true, Hadamard: true, RandomSigns: true, Seed: seed},
	"fitted-residual": {Format: quant.E2M1, Block: strip16, Scale: quant.ScaleTwoLevel, FitScales: true, Outliers: compensated},

	"e2m1":     {Format: quant.E2M1},
	"e2m1-row": {Format: quant.E2M1, Block: byRow},
	"ties-up":  {Format: quant.E2M1, Block: byColumn, Scale: powerOfTwo, Rounding: quant.RoundNearestUp},
	"e1m2":     {Format: quant.E1M2, Scale: powerOfTwo},

	"clamp-row":             {Format: quant.E2M1, Block: byRow, Scale: powerOfTwo, Rounding: quant.RoundNearestUp, Outliers: clamped},
	"clamp-column":          {Format: quant.E1M2, Block: byColumn, Outliers: clamped},
	"clamp-tensor":          {Format: quant.E4M3, Outliers: clamped},
	"clamp-row-residual":    {Format: quant.E2M1, Block: byRow, Outliers: compensated},
	"clamp-column-residual": {Format: quant.E2M1, Block: byColumn, Outliers: quant.Outliers{Quantile: 0.8, Compensate: true}},
	"clamp-tensor-residual": {Format: quant.E2M1, Outliers: compensated},
}

// outputs names the schemes of a cast's two targets. An empty name is no target.
type outputs struct{ rows, cols string }

func (o outputs) String() string {
	switch {
	case o == outputs{}:
		return "unquantized"
	case o.cols == "":
		return o.rows + " rows"
	case o.rows == "":
		return o.cols + " cols"
	case o.rows == o.cols:
		return o.rows + " both"
	default:
		return o.rows + " rows " + o.cols + " cols"
	}
}

// scheme returns a spec by name.
func scheme(name string) quant.Spec {
	spec, ok := schemes[name]
	if !ok {
		panic("kerneltest: no scheme is named " + name)
	}
	return spec
}
