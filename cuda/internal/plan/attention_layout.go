package plan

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
	groups          int // warpgroups that multiply
	heldInRegisters bool
}

var (
	attentionForward = attentionPass{
		entry: "attention_forward", held: 1,
		wgmma: map[int]wgmmaLayout{64: {groups: 4}, 128: {groups: 3}},
	}
	attentionDQ = attentionPass{
		entry: "attention_dq", held: 3,
		wgmma: map[int]wgmmaLayout{64: {groups: 3, heldInRegisters: true}, 128: {groups: 2, heldInRegisters: true}},
	}
	attentionDKV = attentionPass{
		entry: "attention_dkv", held: 2, summary: attentionSummaryBytes,
		wgmma: map[int]wgmmaLayout{64: {groups: 2, heldInRegisters: true}, 128: {groups: 2}},
	}
)

// attentionShape gives each method's geometry and defines. The kernels assert that
// their shared memory fits in SHARED_BYTES.
type attentionShape struct {
	heads, tasks int // in the whole batch, and in each head
	width        int
}

func (s attentionShape) tileBytes() int { return 2 * attentionTaskTokens * s.width }

func (s attentionShape) blockPerTask(shared int) geometry {
	return geometry{grid: dim3{x: s.heads * s.tasks}, block: dim3{x: attentionGroupThreads}, shared: shared}
}

func (s attentionShape) general(vector int) (geometry, []string) {
	return s.blockPerTask(0), defines("VECTOR", vector)
}

func (s attentionShape) mma(pass attentionPass) (geometry, []string) {
	const stages = 2
	// The two sums of dK and dV leave no registers for wide tiles.
	inRegisters := s.width <= 64 || pass.summary == 0
	tiles := pass.held + 2*stages
	if inRegisters {
		tiles -= min(pass.held, 2) // they start out in a stage's place
	}
	shared := tiles*s.tileBytes() + stages*attentionSummaryBytes
	return s.blockPerTask(shared), defines("SHARED_BYTES", shared, "HELD_IN_REGISTERS", inRegisters)
}

// wgmma fills a multiprocessor's shared memory with stages. Blocks take pairs of
// bundles, each a task for every group.
func (s attentionShape) wgmma(pass attentionPass, multiprocessors int) (geometry, []string) {
	const barrierBytes = 16 // for each slot
	layout := pass.wgmma[s.width]
	groups := layout.groups
	if s.tasks <= 4 {
		groups = 2 // more would mostly wait for the longest task
	}
	held := groups*pass.held*s.tileBytes() + barrierBytes
	if !layout.heldInRegisters {
		held *= 2
	}
	stage := 2*s.tileBytes() + pass.summary + barrierBytes
	stages := (hopperSharedBytes - held) / stage
	g := geometry{
		grid:   dim3{x: min(blocksFor(s.heads, 2)*blocksFor(s.tasks, groups), multiprocessors)},
		block:  dim3{x: (groups + 1) * attentionGroupThreads},
		shared: held + stages*stage,
	}
	return g, defines("SHARED_BYTES", g.shared, "HELD_IN_REGISTERS", layout.heldInRegisters, "GROUPS", groups, "STAGES", stages)
}
