package data

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/model"
)

// Ignored is a target that counts for nothing.
const Ignored = model.Ignored

// A masked corpus keeps two flags in each token, above the 24 bits of any id.
const (
	replyFlag = 1 << 30 // the token is a target
	startFlag = 1 << 29 // it is its example's first, which is never a target
	flags     = replyFlag | startFlag
)

// Masked reports whether the corpus is conversations or completions, in which only
// the replies are targets, and the rest are Ignored.
func (c *Corpus) Masked() bool { return c.examples != nil }

// examples are the records of a masked corpus, end to end. Each ends with a target.
type examples struct {
	flagged Tokens
	index   []example
}

// example says where one is. The fields are exported for the cache's sake.
type example struct {
	Start int
	// Length counts its tokens, and Prompt those before its first target.
	Length, Prompt, Targets int32
}

// appendExamples adds to an index the whole examples that lie from a position on.
func appendExamples(index []example, flagged []int32, position int) []example {
	for i, token := range flagged {
		if token&startFlag != 0 {
			index = append(index, example{Start: position + i})
		}
		last := &index[len(index)-1]
		if last.Length++; token&replyFlag != 0 {
			last.Targets++
		} else if last.Targets == 0 {
			last.Prompt++
		}
	}
	return index
}

func (e *examples) Len() int { return e.flagged.Len() }

func (e *examples) Copy(dst []int32, from int) error {
	err := e.flagged.Copy(dst, from)
	for i := range dst {
		dst[i] &^= flags
	}
	return err
}

// fill writes one example into a row. Attention is causal, so the padding after it
// changes none of its losses.
func (e *examples) fill(ids, targets []int32, number int) error {
	x := e.index[number]
	n := min(int(x.Length)-1, len(ids))
	if err := e.Copy(ids[:n], x.Start); err != nil {
		return err
	}
	clear(ids[n:])
	clear(targets[n:])
	err := e.flagged.Copy(targets[:n], x.Start+1)
	for i, token := range targets {
		if targets[i] = Ignored; token&replyFlag != 0 {
			targets[i] = token &^ flags
		}
	}
	return err
}

// targets counts those of an example that fit a row. Only one that is cut need be read.
func (e *examples) targets(number, context int) (int, error) {
	x := e.index[number]
	if int(x.Length)-1 <= context {
		return int(x.Targets), nil
	}
	kept, count := make([]int32, context+1-int(x.Prompt)), 0
	err := e.flagged.Copy(kept, x.Start+int(x.Prompt))
	for _, token := range kept {
		if token&replyFlag != 0 {
			count++
		}
	}
	return count, err
}

// rowStep is what a masked row's length is rounded up to: tensor cores take 16 at a time.
const rowStep = 16

func (c *Corpus) exampleRows(context int) (Rows, error) {
	index := c.examples.index
	kept, longest, cut, shortestPrompt := make([]int, 0, len(index)), 0, 0, index[0].Prompt
	for number, x := range index {
		if shortestPrompt = min(shortestPrompt, x.Prompt); int(x.Prompt) > context {
			continue
		}
		if kept, longest = append(kept, number), max(longest, int(x.Length)-1); int(x.Length)-1 > context {
			cut++
		}
	}
	if len(kept) == 0 {
		return Rows{}, fmt.Errorf("no record of %q has a reply that starts within the context of %d tokens: its shortest prompt has %d, so give a larger --context, or shorter prompts",
			c.Name, context, shortestPrompt)
	}
	if dropped := len(index) - len(kept); dropped > 0 {
		c.notify("%q: %d of %d records are dropped, as their prompts fill the context of %d tokens and leave no reply (--context)", c.Name, dropped, len(index), context)
	}
	if cut > 0 {
		c.notify("%q: %d of %d records are longer than the context of %d tokens, and are cut at the end; the longest needs %d (--context)", c.Name, cut, len(index), context, longest)
	}
	length := min((longest+rowStep-1)/rowStep*rowStep, context)
	return Rows{examples: c.examples, context: length, count: len(kept), start: func(i int) int { return kept[i] }}, nil
}
