package optim

import (
	"fmt"
	"strings"

	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// Level is how an optimizer stores each parameter. Below FP32, every FP16 and
// E4M3 tensor has one power-of-two scale, and the weight is rounded stochastically,
// so that small updates and weight decay survive. A gradient of up to four terms is
// added up by the fused FP8 add; one of more takes an FP32 sum, and so 4 more bytes.
// The arithmetic is always FP32. The sizes below are AdamW's: a hidden matrix of [Muon]
// takes 4 bytes less up to O1, and 1 less from O2 on.
type Level uint8

const (
	// FP32 keeps the weight, the gradient and both moments in FP32: 16 bytes.
	FP32 Level = iota
	// O1 keeps an FP16 weight, an E4M3 gradient and FP32 moments: 11 bytes.
	O1
	// O2 is O1 with an E4M3 first moment and an FP16 second: 6 bytes.
	O2
	// O3 keeps an FP16 master beside the recipe's own FP8 weight: 7 bytes. In one
	// process that is O2's storage, as every level casts the weight for its layers.
	// In a group of ranks, each matrix has its master and moments on one rank,
	// which sends the others its casts.
	O3
)

var levelNames = [...]string{FP32: "fp32", O1: "o1", O2: "o2", O3: "o3"}

// ParseLevel returns the level called fp32, o1, o2 or o3, in either case.
func ParseLevel(name string) (Level, error) {
	for level, known := range levelNames {
		if strings.EqualFold(strings.TrimSpace(name), known) {
			return Level(level), nil
		}
	}
	return 0, fmt.Errorf("unknown optimizer level %q: use fp32, o1, o2 or o3", name)
}

// String returns the name that ParseLevel takes.
func (l Level) String() string {
	if l > O3 {
		return fmt.Sprintf("Level(%d)", uint8(l))
	}
	return levelNames[l]
}

var (
	scaledFP16 = quant.Spec{Format: quant.FP16, Scale: quant.ScalePowerOfTwo}
	scaledE4M3 = quant.Spec{Format: quant.E4M3, Scale: quant.ScalePowerOfTwo}
)

func (l Level) storage() weights.Storage {
	if l == FP32 {
		return weights.Storage{}
	}
	return weights.Storage{Weight: scaledFP16, Grad: scaledE4M3}
}

// moment returns the spec of a moment that is narrow from O2 on.
func (l Level) moment(narrow quant.Spec) quant.Spec {
	if l < O2 {
		return quant.Spec{}
	}
	return narrow
}
