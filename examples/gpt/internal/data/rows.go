package data

// Rows is a list of rows of context+1 tokens. A row's first context tokens are the
// model's input, and its last context tokens the targets.
type Rows struct {
	tokens  Tokens
	context int
	count   int
	// place maps a position in the list to a row of the tokens. Nothing is stored
	// for each row, so a list costs the same for any amount of text.
	place func(i int) int
}

// Cut returns all the disjoint rows of the tokens, in order.
func Cut(tokens Tokens, context int) Rows {
	return Rows{tokens: tokens, context: context, count: tokens.Len() / (context + 1), place: func(i int) int { return i }}
}

// Len returns the number of rows.
func (r Rows) Len() int { return r.count }

// Fill writes consecutive rows, from the first given on, into ids and targets (B, T).
func (r Rows) Fill(ids, targets []int32, first int) {
	for at := 0; at < len(ids); at += r.context {
		start := r.place(first+at/r.context) * (r.context + 1)
		r.tokens.Copy(ids[at:at+r.context], start)
		r.tokens.Copy(targets[at:at+r.context], start+1)
	}
}

func (r Rows) pick(count int, index func(i int) int) Rows {
	return Rows{tokens: r.tokens, context: r.context, count: count, place: func(i int) int { return r.place(index(i)) }}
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

// Shuffled returns count samples: every row once, then every row again in a new
// order, and so on. Sample i depends only on the seed and i, so a run can start at
// any step, and be divided into batches in any way.
func (r Rows) Shuffled(count int, seed uint64) Rows {
	return r.pick(count, func(i int) int {
		epoch := uint64(i / r.count)
		return permute(i%r.count, r.count, mix(mix(seed)+epoch))
	})
}
