package ranks

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
)

// Spread has the root of each sharded weight hand the others what their next step
// reads of it: its casts, and its master too where that stays on every rank.
func Spread(b *program.Builder, link *backend.Link, params []*weights.Resident, copies []*weights.Copy) {
	fromRoot := make([][]backend.Tensor, link.Size)
	add := func(p *weights.Resident, matrix backend.Packed) {
		fromRoot[p.Shard.Root] = append(fromRoot[p.Shard.Root], matrix.Tensors()...)
	}
	for _, p := range params {
		if p.Shard != nil && p.Shard.Replicated {
			add(p, p.Master)
		}
	}
	for _, c := range copies {
		if c.Of.Shard == nil {
			continue
		}
		add(c.Of, backend.Plain(c.Dense))
		var previous backend.Tensor
		for _, target := range c.Targets() {
			add(c.Of, target.Packed)
			if target.History.Present() && target.History != previous {
				add(c.Of, backend.Plain(backend.Word(target.History, numeric.PendingAmax)))
				previous = target.History
			}
		}
	}
	for root, tensors := range fromRoot {
		if len(tensors) > 0 {
			b.Emit(&backend.Exchange{Link: link, Op: backend.Broadcast, Root: root, Tensors: tensors})
		}
	}
}
