package data

import (
	"cmp"
	"fmt"
)

// Rows is a list of rows of context+1 tokens. A row's first context tokens are the
// model's input, and its last context tokens the targets.
type Rows struct {
	tokens  Tokens
	context int
	count   int
	// start maps a position in the list to its row's first token. Nothing is stored
	// for each row, so a list costs the same for any amount of text.
	start func(i int) int
	// examples, if set, fill a row each, and start gives the number of a row's example.
	examples *examples
}

// Cut returns all the disjoint rows of the tokens, in order.
func Cut(tokens Tokens, context int) Rows {
	return Rows{tokens: tokens, context: context, count: tokens.Len() / (context + 1), start: func(i int) int { return i * (context + 1) }}
}

// Windows returns rows in which each token but the first is a target exactly once:
// as many as fill the context, and then a shorter one if any tokens are left.
func Windows(tokens Tokens, context int) (full, rest Rows) {
	count, left := (tokens.Len()-1)/context, (tokens.Len()-1)%context
	full = Rows{tokens: tokens, context: context, count: count, start: func(i int) int { return i * context }}
	rest = Rows{tokens: tokens, context: left, count: min(left, 1), start: func(int) int { return count * context }}
	return full, rest
}

// Rows returns the rows to train on: those of Cut, or if the corpus is masked, one for
// each record. Those are as long as the longest record needs, and at most the context.
func (c *Corpus) Rows(context int) (Rows, error) {
	switch {
	case c.Masked():
		return c.exampleRows(context)
	case c.Len() <= context:
		return Rows{}, c.tooShort(context)
	}
	return Cut(c, context), nil
}

// Windows returns the rows to evaluate on: both lists of Windows, or if the corpus is
// masked, those of Rows.
func (c *Corpus) Windows(context int) ([]Rows, error) {
	switch {
	case c.Masked():
		rows, err := c.exampleRows(context)
		return []Rows{rows}, err
	case c.Len() <= 1:
		return nil, c.tooShort(1)
	}
	full, rest := Windows(c, context)
	return []Rows{full, rest}, nil
}

func (c *Corpus) tooShort(targets int) error {
	return fmt.Errorf("%q has %d tokens, shorter than one window of %d: give a longer text", c.Name, c.Len(), targets+1)
}

// Context returns how many targets a row has.
func (r Rows) Context() int { return r.context }

// Masked reports whether some targets may be Ignored.
func (r Rows) Masked() bool { return r.examples != nil }

// Len returns the number of rows.
func (r Rows) Len() int { return r.count }

// Fill writes consecutive rows, from the first given on, into ids and targets (B, T).
func (r Rows) Fill(ids, targets []int32, first int) error {
	for at := 0; at < len(ids); at += r.context {
		if err := r.fillOne(ids[at:at+r.context], targets[at:at+r.context], r.start(first+at/r.context)); err != nil {
			return err
		}
	}
	return nil
}

func (r Rows) fillOne(ids, targets []int32, start int) error {
	if r.examples != nil {
		return r.examples.fill(ids, targets, start)
	}
	err := cmp.Or(r.tokens.Copy(ids, start), r.tokens.Copy(targets[len(ids)-1:], start+len(ids)))
	copy(targets, ids[1:])
	return err
}

// Targets returns how many targets of those rows are not Ignored.
func (r Rows) Targets(first, count int) (int, error) {
	if r.examples == nil {
		return count * r.context, nil
	}
	sum := 0
	for i := range count {
		n, err := r.examples.targets(r.start(first+i), r.context)
		if err != nil {
			return 0, err
		}
		sum += n
	}
	return sum, nil
}

func (r Rows) pick(count int, index func(i int) int) Rows {
	return Rows{tokens: r.tokens, examples: r.examples, context: r.context, count: count, start: func(i int) int { return r.start(index(i)) }}
}

// Split holds out the rows with row/64 % 50 = 0: 2% of them, from all over the text,
// in runs long enough that few have a neighbour in training. Where that would take
// more than a tenth, it holds out every tenth row. It needs two rows at least.
func (r Rows) Split() (training, heldOut Rows) {
	run, period := 64, 64*50
	if r.count < 10*run {
		run, period = 1, 10
	}
	held := r.count/period*run + min(r.count%period, run)
	rest := period - run
	training = r.pick(r.count-held, func(i int) int { return i/rest*period + run + i%rest })
	heldOut = r.pick(held, func(i int) int { return i/run*period + i%run })
	return training, heldOut
}

// Thin returns at most that many of the rows, evenly spaced.
func (r Rows) Thin(most int) Rows {
	if r.count <= most {
		return r
	}
	return r.pick(most, func(i int) int { return i * r.count / most })
}

// Deal returns one rank's share: every size-th batch, from its own on.
func (r Rows) Deal(batch, rank, size int) Rows {
	round := batch * size
	count := r.count/round*batch + min(max(r.count%round-rank*batch, 0), batch)
	return r.pick(count, func(i int) int { return i/batch*round + rank*batch + i%batch })
}

// Shuffled returns count samples: every row once, then every row again in a new
// order, and so on. Sample i depends only on the seed and i, so a run can start at
// any step, and be divided into batches in any way.
func (r Rows) Shuffled(count int, seed uint64) Rows {
	return r.pick(count, func(i int) int {
		epoch := uint64(i / r.count)
		return permute(i%r.count, r.count, mix(mix(seed)+epoch))
	})
}
