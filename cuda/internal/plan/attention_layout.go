package plan

import (
	"math/bits"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

const (
	attentionStatsBytes = 2 * 4 * attentionTileRows
	hopperSharedBytes   = 227 << 10 // the most that a block may have
)

// attentionPass is one of attention's three kernels.
type attentionPass struct {
	entry string
	// byKeys says that its work items are tiles of keys, not of queries.
	byKeys bool
	// resident is how many tiles an item keeps, and stats the bytes that travel with
	// the two tiles of each stage.
	resident, stats int
	// wgmma is the fastest layout on an H200, by the width of a tile.
	wgmma map[int]wgmmaLayout
}

type wgmmaLayout struct {
	consumers           int // warpgroups that multiply
	residentInRegisters bool
}

var (
	attentionForward = attentionPass{
		entry: "attention_forward", resident: 1,
		wgmma: map[int]wgmmaLayout{64: {consumers: 4}, 128: {consumers: 3}},
	}
	attentionDQ = attentionPass{
		entry: "attention_dq", resident: 3,
		wgmma: map[int]wgmmaLayout{64: {consumers: 3, residentInRegisters: true}, 128: {consumers: 2, residentInRegisters: true}},
	}
	attentionDKV = attentionPass{
		entry: "attention_dkv", byKeys: true, resident: 2, stats: attentionStatsBytes,
		wgmma: map[int]wgmmaLayout{64: {consumers: 2, residentInRegisters: true}, 128: {consumers: 2}},
	}
)

// attentionWork gives each method's geometry and defines. The kernels assert that
// their shared memory fits in SHARED_BYTES.
type attentionWork struct {
	heads, items int  // in the whole batch, and in each head
	width        int  // of a tile: 32, 64 or 128
	shifted      bool // whether a cache moves the causal mask's diagonal
}

func (pass attentionPass) work(a *backend.Attention) attentionWork {
	shape := a.Shape()
	heads, tokens := a.Heads, shape.Queries
	if pass.byKeys {
		heads, tokens = a.Heads/shape.Group, shape.Keys
	}
	return attentionWork{
		heads: a.Batch * heads, items: blocksFor(tokens, attentionTileRows), width: max(32, 1<<bits.Len(uint(shape.Width-1))),
		shifted: a.Causal && shape.Keys != shape.Queries,
	}
}

func (w attentionWork) tileBytes() int { return 2 * attentionTileRows * w.width }

func (w attentionWork) blockPerItem(shared int) geometry {
	return geometry{grid: dim3{x: w.heads * w.items}, block: dim3{x: warpgroupThreads}, shared: shared}
}

func (w attentionWork) general(vector int) (geometry, []string) {
	return w.blockPerItem(0), defines("VECTOR", vector)
}

func (w attentionWork) mma(pass attentionPass) (geometry, []string) {
	const stages = 2
	// The two sums of dK and dV leave no registers for wide tiles.
	inRegisters := w.width <= 64 || pass.stats == 0
	tiles := pass.resident + 2*stages
	if inRegisters {
		tiles -= min(pass.resident, 2) // they start out in a stage's place
	}
	shared := tiles*w.tileBytes() + stages*attentionStatsBytes
	return w.blockPerItem(shared), defines("TILE_WIDTH", w.width, "SHARED_BYTES", shared, "RESIDENT_IN_REGISTERS", inRegisters)
}

// wgmma fills a multiprocessor's shared memory with stages. Blocks take pairs of
// tile groups, each a work item for every consumer.
func (w attentionWork) wgmma(pass attentionPass, multiprocessors int, casts bool) (geometry, []string) {
	const barrierBytes = 16 // for each slot
	layout := pass.wgmma[w.width]
	consumers := layout.consumers
	if w.items <= 4 {
		consumers = 2 // more would mostly wait for the longest item
	}
	if w.shifted && w.width == 128 {
		consumers = 2 // more would lack the registers for a second mask, and ptxas would serialise the products
	}
	resident := consumers*pass.resident*w.tileBytes() + barrierBytes
	if !layout.residentInRegisters {
		resident *= 2
	} else if casts {
		results := 1 // the tiles that an item writes
		if pass.byKeys {
			results = 2
		}
		resident += consumers * results * w.tileBytes()
	}
	stage := 2*w.tileBytes() + pass.stats + barrierBytes
	stages := (hopperSharedBytes - resident) / stage
	g := geometry{
		grid:   dim3{x: min(blocksFor(w.heads, 2)*blocksFor(w.items, consumers), multiprocessors)},
		block:  dim3{x: (consumers + 1) * warpgroupThreads},
		shared: resident + stages*stage,
	}
	return g, defines("TILE_WIDTH", w.width, "SHARED_BYTES", g.shared,
		"RESIDENT_IN_REGISTERS", layout.residentInRegisters, "CONSUMERS", consumers, "STAGES", stages)
}
