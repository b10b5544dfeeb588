package cuda

import "fmt"

const (
	attentionSummaryBytes = 2 * 4 * attentionTaskTokens
	hopperSharedBytes     = 227 << 10 // the most that a block may have
)

// attentionPass is one of attention's three kernels.
type attentionPass struct {
	entry string
	// held is how many tiles a task holds, and summary the bytes that travel with
	// the two tiles of each stage.
	held, summary int
	// wgmma is the fastest layout on an H200, by head width.
	wgmma map[int]wgmmaLayout
}

type wgmmaLayout struct {
	groups, step    int // warpgroups that multiply, and the tokens of a stage
	heldInRegisters bool
}

var (
	attentionForward = attentionPass{entry: "attention_forward", held: 1, wgmma: map[int]wgmmaLayout{
		64:  {groups: 4, step: 64},
		128: {groups: 3, step: 64},
	}}
	attentionDQ = attentionPass{entry: "attention_dq", held: 3, wgmma: map[int]wgmmaLayout{
		64:  {groups: 3, step: 64, heldInRegisters: true},
		128: {groups: 2, step: 64, heldInRegisters: true},
	}}
	attentionDKV = attentionPass{entry: "attention_dkv", held: 2, summary: attentionSummaryBytes, wgmma: map[int]wgmmaLayout{
		64:  {groups: 2, step: 64, heldInRegisters: true},
		128: {groups: 2, step: 64},
	}}
)

// attentionShape gives each method's geometry and defines. The kernels assert that
// their shared memory fits in SHARED_BYTES.
type attentionShape struct {
	heads, tasks int // in the whole batch, and in each head
	width        int
}

func (s attentionShape) tileBytes(tokens int) int { return 2 * tokens * s.width }

func (s attentionShape) blockPerTask(shared int) geometry {
	return geometry{grid: dim3{x: s.heads * s.tasks}, block: dim3{x: attentionGroupThreads}, shared: shared}
}

func (s attentionShape) general(vector int) (geometry, []string) {
	return s.blockPerTask(0), []string{fmt.Sprint("STEP=", attentionTaskTokens), fmt.Sprint("VECTOR=", vector)}
}

func (s attentionShape) mma(pass attentionPass) (geometry, []string) {
	const stages = 2
	// The two sums of dK and dV leave no registers for wide tiles.
	inRegisters := s.width <= 64 || pass.summary == 0
	tiles := pass.held + 2*stages
	if inRegisters {
		tiles -= min(pass.held, 2) // they start out in a stage's place
	}
	shared := tiles*s.tileBytes(attentionTaskTokens) + stages*attentionSummaryBytes
	return s.blockPerTask(shared), tileDefines(attentionTaskTokens, shared, inRegisters)
}

// wgmma fills a multiprocessor's shared memory with stages.
func (s attentionShape) wgmma(pass attentionPass, multiprocessors int) (geometry, []string) {
	const barrierBytes = 16 // for each slot
	layout := pass.wgmma[s.width]
	held := layout.groups*pass.held*s.tileBytes(attentionTaskTokens) + barrierBytes
	if !layout.heldInRegisters {
		held *= 2
	}
	stage := 2*s.tileBytes(layout.step) + pass.summary + barrierBytes
	stages := (hopperSharedBytes - held) / stage
	bundles := (s.tasks + layout.groups - 1) / layout.groups
	g := geometry{
		grid:   dim3{x: min((s.heads+1)/2*bundles, multiprocessors)},
		block:  dim3{x: (layout.groups + 1) * attentionGroupThreads},
		shared: held + stages*stage,
	}
	return g, append(tileDefines(layout.step, g.shared, layout.heldInRegisters),
		fmt.Sprint("GROUPS=", layout.groups), fmt.Sprint("STAGES=", stages))
}

func tileDefines(step, shared int, heldInRegisters bool) []string {
	return []string{fmt.Sprint("STEP=", step), fmt.Sprint("SHARED_BYTES=", shared), fmt.Sprint("HELD_IN_REGISTERS=", heldInRegisters)}
}
