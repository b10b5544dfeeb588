package plan

import "github.com/octocoral-ml/octocoral/internal/backend"

// wireArgs is the piece of a gradient that one block recodes.
type wireArgs struct {
	codes, wire uint64 `c:"void*"`
	scale       uint64 `c:"float*"`
	count       uint32
	first       int32
}

func (p *plan) recode(k *backend.Recode) {
	const pieceLength = tileThreads * 8 * runLength
	type piece struct {
		backend.WirePart
		start int
	}
	var work batches[piece]
	for _, part := range k.Parts {
		settings := defines("ALIGNED", aligned(flatten(part.Grad.Codes), flatten(part.Wire)))
		for start := 0; start < part.Wire.Len(); start += pieceLength {
			work.add(settings, piece{part, start})
		}
	}
	for _, b := range work {
		pieces := tableOf(p, len(b.members), func(i int) wireArgs {
			m := b.members[i]
			return wireArgs{
				codes: address(m.Grad.Codes) + uint64(m.start), wire: address(m.Wire) + uint64(m.start), scale: address(m.Grad.Scale),
				count: uint32(min(pieceLength, m.Wire.Len()-m.start)), first: flag(m.start == 0),
			}
		})
		p.launch(variant{"exchange/wire.cu", "recode", b.settings}, line(len(b.members), tileThreads), pieces, k.Back, k.Headroom)
	}
}

func (p *plan) sumShards(k *backend.SumShards) {
	settings := defines("ALIGNED", aligned(k.In, k.Out))
	p.launchSized(variant{"exchange/wire.cu", "sum_shards", settings}, byRun(1, k.In.Cols), k.In.Rows, k.In.Cols, k.In, k.Out, k.Headroom)
}
