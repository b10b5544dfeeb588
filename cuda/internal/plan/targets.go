package plan

import (
	"cmp"
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// target is a quantized output, with the statistics that its cast depends on.
type target struct {
	backend.Target
	amax, bounds backend.Tensor
	// measure says that a pass over the tiles has yet to fill amax.
	measure bool
	// widen, if its Out is present, is done as the codes are made. discard then leaves those unwritten.
	widen   backend.Widen
	discard bool
	// byColumn, if present, takes the transpose of the block scales in their place.
	byColumn backend.Tensor
}

// targetArgs is what a target leaves to run time; its specType has the rest.
type targetArgs struct {
	codes, blockScales uint64 `c:"void*"`
	scale              uint64 `c:"float*"`
	history            uint64 `c:"struct History*"`
	// amax has one for each block that outgrows a tile, or the tensor's.
	amax uint64 `c:"float*"`
	// bounds has the two of each clamped group.
	bounds                     uint64 `c:"const float2*"`
	wide                       uint64 `c:"void*"`
	seed                       uint64
	stream                     uint32
	epsilon, historyLength     float32
	observe, scalesByColumn, _ int32
}

// targets is targets.cuh's TargetPair.
type targets struct{ rows, cols target }

func (p *plan) newTargets(rows, cols backend.Target) *targets {
	t := &targets{p.newTarget(rows), p.newTarget(cols)}
	if t.rows.wantsPlainAmax() && t.cols.wantsPlainAmax() {
		t.cols.amax, t.cols.measure = t.rows.amax, false
	}
	return t
}

func (p *plan) newTarget(out backend.Target) target {
	t, spec := target{Target: out}, out.Spec
	fitsTile := spec.Block.Rows != 0 && spec.Block.Cols != 0
	switch {
	case !out.Present(), spec.History.Length > 0 && !spec.History.WarmUp:
	case spec.Scale == quant.ScaleTwoLevel:
		t.amax, t.measure = p.zeroed(quant.FP32, 1, 1), true
	case !fitsTile:
		down, across := spec.Block.Grid(out.Codes.Rows, out.Codes.Cols)
		t.amax, t.measure = p.zeroed(quant.FP32, down, across), true
	}
	return t
}

// wantsPlainAmax reports whether the target has yet to learn the amax of the
// matrix as it stands, which is the same for its transpose.
func (t target) wantsPlainAmax() bool {
	whole := t.Spec.Block == quant.Block{} || t.Spec.Scale == quant.ScaleTwoLevel
	return t.measure && whole && !t.Spec.Hadamard && !t.selects()
}

func (t target) selects() bool {
	return t.Spec.Scale == quant.ScaleQuantile || t.Spec.Outliers.Quantile != 0
}

// isPlainFP8 reports whether each code follows from its own element and one scale.
func (t target) isPlainFP8() bool {
	return t.Present() && t.Spec.Format.Bits() == 8 && t.Spec.Block == quant.Block{} && !t.Spec.Hadamard && !t.selects()
}

func (t *targets) present() bool { return t.rows.Present() || t.cols.Present() }
func (t *targets) measure() bool { return t.rows.measure || t.cols.measure }

// measureBlocks reports whether more than the matrix's own amax has to be measured.
func (t *targets) measureBlocks() bool {
	return t.rows.measure && !t.rows.wantsPlainAmax() || t.cols.measure && !t.cols.wantsPlainAmax()
}

// mirror is targets.cuh's MIRROR.
func (t *targets) mirror() bool {
	rows, cols := t.rows, t.cols
	return rows.isPlainFP8() && rows.Spec == cols.Spec && rows.History == cols.History && rows.Observe == cols.Observe
}

func (t *targets) defines() []string {
	return defines("ROWS", t.rows.specType(), "COLS", t.cols.specType(), "MIRROR", t.mirror(),
		"MEASURE_ROWS", t.rows.measure, "MEASURE_COLS", t.cols.measure)
}

// delayedTargets returns k's targets and the defines of delayed.cuh, if that can write them: it can if there are none.
func delayedTargets(k *backend.Cast) (t *targets, settings []string, ok bool) {
	t = &targets{rows: target{Target: k.Rows}, cols: target{Target: k.Cols}}
	first := t.rows
	if !first.Present() {
		first = t.cols
	}
	delayed := first.isPlainFP8() && first.Spec.History.Length > 0 && !first.Spec.History.WarmUp
	ok = !t.present() || delayed && (!k.Rows.Present() || !k.Cols.Present() || t.mirror()) && aligned(k.Rows.Codes, k.Cols.Codes)
	return t, defines("CODES", optionalFormat(first.Codes), "STRAIGHT", k.Rows.Present(), "TRANSPOSED", k.Cols.Present()), ok
}

func (t *targets) table(p *plan) backend.Tensor {
	return tableOf(p, 1, func(int) [2]targetArgs { return t.args() })
}

// specType spells the target's spec as quantizer.cuh's Spec.
func (t target) specType() string {
	if !t.Present() {
		return "Spec<kAbsent>"
	}
	spec, clamp, delay := t.Spec, "kClampRows", "kDelayed"
	switch {
	case spec.Outliers.Quantile == 0:
		clamp = "kNoClamp"
	case spec.Block == quant.Block{}:
		clamp = "kClampTensor"
	case spec.Block == quant.Block{Cols: 1}:
		clamp = "kClampCols"
	}
	switch {
	case spec.History.Length == 0:
		delay = "kCurrent"
	case spec.History.WarmUp:
		delay = "kDelayedAfterWarmUp"
	}
	widening := "kNotWidened"
	if t.widen.Out.Present() {
		widening = map[bool]string{false: "kWidened", true: "kWidenedUnscaled"}[t.widen.Unscaled]
	}
	return fmt.Sprintf("Spec<%d,%d,%d,%d,%d,%s,%s,%s,%t,%s,%t>",
		spec.Format, spec.Block.Rows, spec.Block.Cols, spec.Scale, spec.Rounding, rotationOf(spec), clamp, delay, spec.FitScales, widening, !t.discard)
}

// rotationOf spells a spec's transform as quantizer.cuh's Rotation.
func rotationOf(spec quant.Spec) string {
	switch {
	case spec.RandomSigns:
		return "kRandomSigns"
	case spec.Hadamard:
		return "kFixedSigns"
	default:
		return "kNotRotated"
	}
}

func (t *targets) args() [2]targetArgs { return [2]targetArgs{t.rows.args(), t.cols.args()} }

func (t target) args() targetArgs {
	return targetArgs{
		codes: address(t.Codes), blockScales: address(cmp.Or(t.byColumn, t.BlockScales)), scale: address(t.Scale), history: address(t.History),
		amax: address(t.amax), bounds: address(t.bounds), wide: address(t.widen.Out), seed: t.Spec.Seed, stream: t.Stream,
		epsilon: t.Spec.Epsilon, historyLength: float32(t.Spec.History.Length), observe: flag(t.Observe), scalesByColumn: flag(t.byColumn.Present()),
	}
}
