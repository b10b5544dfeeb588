package step

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/ranks"
	"github.com/octocoral-ml/octocoral/internal/weights"
)

// shard has the solver give each weight a root, if it shards them.
func (b *build) shard() {
	first, solver := b.first(), b.Solver
	for _, p := range first.Trained {
		if p.Shard != nil {
			b.scope.Fail(fmt.Errorf("another machine trains parameter %s in shards: close it first", p.Name))
		}
	}
	if solver == nil || b.scope.Err() != nil {
		return
	}
	b.scope.Fail(solver.Shard(b.Link, first.Trained))
	b.sharded = slices.DeleteFunc(slices.Clone(first.Trained), func(p *weights.Resident) bool { return p.Shard == nil })
	if len(b.sharded) == 0 {
		return
	}
	named := first.LastUses()
	for _, p := range b.sharded {
		_, p.Shard.Replicated = named[p.Master.Codes.Buffer]
	}
	for _, c := range first.Copies {
		if c.Of.Shard != nil && c.Want.Stochastic() {
			c.Of.Shard.Replicated = true // redraw reads it
		}
	}
	b.scope.Defer(func() error {
		err := weights.Gather(b.sharded)
		for _, p := range b.sharded {
			if p.CheckWhole() == nil {
				p.Shard = nil
			}
		}
		return err
	})
}

// shards reports whether this machine has one rank update a weight. Only one machine can.
func (b *build) shards(p *weights.Resident) bool {
	return len(b.sharded) > 0 && p.Shard != nil && b.first().Trains(p)
}

// agree refuses to go on unless every rank is about to compile the same step.
func (b *build) agree() error {
	solver := b.Solver
	if err := ranks.Check(b.Link, b.scope.Err()); err != nil {
		return err
	}
	taken, skipped := solver.Steps()
	kind, _, _ := strings.Cut(b.Device.Name(), ":")
	settings := map[string]string{
		"the device": kind, "the number of micro-batches": strconv.Itoa(b.MicroBatches),
		"the solver": solver.Describe(), "the solver's step": strconv.Itoa(taken + skipped),
	}
	if b.SampleEvery > 0 && len(b.sharded) > 0 {
		settings["telemetry's interval"] = strconv.Itoa(b.SampleEvery)
	}
	for i, p := range b.Params {
		training := "not trained"
		if b.first().Trains(p.Resident) {
			training = solver.DescribeFor(p.Name, p.Shape)
		}
		settings[fmt.Sprint("parameter ", i)] = fmt.Sprint(p.Name, " ", p.Shape, ", ", training)
	}
	digest := fnv.New32a()
	for _, p := range b.full.passes {
		fmt.Fprint(digest, p.Recipes)
		for _, k := range p.Exchanges() {
			fmt.Fprint(digest, k.Op, k.Root, len(k.Tensors), k.Sent())
		}
	}
	settings["the checksum of the layers and their recipes"] = fmt.Sprintf("%08x", digest.Sum32())
	return ranks.Agree(b.Link, settings)
}

// reductionSite is where a rank first meets a non-finite value that is not its own.
const reductionSite = "another rank"

// blame returns the site of the lowest rank that met a non-finite value of its own.
func (b *build) blame(own string) (string, error) {
	sites, err := ranks.Gather(b.Link, []byte(own))
	for rank, site := range sites {
		if len(site) > 0 && string(site) != reductionSite {
			return fmt.Sprintf("%s, on rank %d", site, rank), err
		}
	}
	return own, err
}

// adoptFirstRanksWeights lets each rank initialise its model as it likes.
func (b *build) adoptFirstRanksWeights() error {
	var masters []backend.Packed
	for _, p := range b.Params {
		masters = append(masters, p.Resident.Master)
		p.Resident.Version++
	}
	return weights.Broadcast(b.scope.Heap, b.Link, 0, masters...)
}

// checkWhole refuses weights that are elsewhere, unless this machine sent them there.
func (b *build) checkWhole() error {
	for _, p := range b.Params {
		if p.Resident == nil || b.shards(p.Resident) {
			continue
		}
		if err := p.Resident.CheckWhole(); err != nil {
			return err
		}
	}
	return nil
}
