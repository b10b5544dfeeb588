package plan

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

//go:generate go run ./gen ../kernels/common/shared.cuh

// SharedStructs are the structs that Go writes and kernels read, each after those
// that it holds. A kernel knows targetArgs as TargetArgs, and its blockScales as
// block_scales. A field's tag c gives its type there, if that is no plain number.
var SharedStructs = []any{
	backend.Control{}, targetArgs{}, historyArgs{}, widenArgs{}, scaleArgs{}, wireArgs{}, sumsArgs{},
	chunkArgs{}, storedArgs{}, tileArgs{}, updateArgs{}, adamArgs{}, momentumArgs{}, muonPartArgs{}, muonArgs{},
}

// SharedConstants are the numbers that both sides use, by their names in kernels.
var SharedConstants = map[string]int{
	"kRun": runLength, "kTile": tileSide, "kTileThreads": tileThreads, "kInputs": backend.MostInputs, "kUniformRow": backend.UniformRow,
	"kHugeExponent": backend.HugeExponent, "kHugeShift": backend.HugeShift, "kMostLargest": backend.MostLargest,
}

// SharedEnums are the enumerations that both sides use, by their names in kernels.
var SharedEnums = map[string]map[string]int{
	"Format": {
		"kAbsent": -1, "kFP32": int(quant.FP32), "kBF16": int(quant.BF16), "kFP16": int(quant.FP16),
		"kE4M3": int(quant.E4M3), "kE5M2": int(quant.E5M2), "kE2M1": int(quant.E2M1), "kE1M2": int(quant.E1M2), "kE8M0": int(quant.E8M0),
	},
	"ScaleRule": {
		"kExact": int(quant.ScaleExact), "kPowerOfTwo": int(quant.ScalePowerOfTwo), "kMXUp": int(quant.ScaleMXUp),
		"kMXDown": int(quant.ScaleMXDown), "kTwoLevel": int(quant.ScaleTwoLevel), "kQuantile": int(quant.ScaleQuantile),
	},
	"Rounding": {
		"kNearestEven": int(quant.RoundNearestEven), "kNearestUp": int(quant.RoundNearestUp), "kStochastic": int(quant.RoundStochastic),
	},
}
