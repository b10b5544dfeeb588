package data

import (
	"context"
	"errors"
	"fmt"
	"runtime"
)

// batchBytes is about how much text a core takes at a time.
const batchBytes = 128 << 10

// contents is all that is known of a tokenized text but its tokens. The fields are
// exported for the cache's sake.
type contents struct {
	Width, Count int
	Summary      Summary
	Examples     []example // none unless it is masked
	Notices      []string
}

// feed gives emit each item of a text in turn, and stops at emit's first error.
type feed func(emit func(item) error) error

// pipeline keeps every core encoding, and takes their tokens in the text's order. So the
// tokens, and which bad record is named, do not depend on the number of cores.
type pipeline struct {
	*encoder
	keep     func(inMemory) error
	underWay []*batch

	contents
	summarizer    summarizer
	plain, masked place
	odd           []*source
	untemplated   bool
}

// run gives keep the tokens of a text, a batch at a time.
func (e *encoder) run(ctx context.Context, read feed, keep func(inMemory) error) (contents, error) {
	p := &pipeline{encoder: e, keep: keep}
	defer func() {
		for _, b := range p.underWay {
			<-b.done
		}
	}()
	var (
		items  []item
		size   int
		failed error
	)
	const itemBytes = 64 // so that empty records fill a batch too
	unread := read(func(it item) error {
		if items, size = append(items, it), size+len(it.text)+it.size+itemBytes; size >= batchBytes {
			p.start(items)
			items, size, failed = nil, 0, p.finish(ctx, 2*runtime.GOMAXPROCS(0))
		}
		return failed
	})
	if failed == nil {
		p.start(items)
		failed = p.finish(ctx, 0)
	}
	if failed == nil {
		failed = unread
	}
	if len(p.odd) > 0 {
		p.Notices = append(p.Notices, fmt.Sprintf("%q is not UTF-8 text, but is used anyway (such files: %d)", p.odd[0].path, len(p.odd)))
	}
	if p.untemplated && e.tokenizer.HasTemplate() {
		p.Notices = append(p.Notices, `"prompt" and "completion" are strings, so they are joined without the model's chat template: to use it, give lists of messages`)
	}
	p.Summary = p.summarizer.summary()
	return p.contents, failed
}

func (p *pipeline) start(items []item) {
	b := &batch{items: items, done: make(chan struct{})}
	p.underWay = append(p.underWay, b)
	go p.encodeBatch(b)
}

// finish takes the oldest batches, until only that many are under way.
func (p *pipeline) finish(ctx context.Context, left int) error {
	for len(p.underWay) > left {
		b := p.underWay[0]
		p.underWay[0], p.underWay = nil, p.underWay[1:]
		<-b.done
		if err := errors.Join(ctx.Err(), b.err); err != nil {
			return err
		}
		if err := p.take(b); err != nil {
			return err
		}
	}
	return nil
}

func (p *pipeline) take(b *batch) error {
	if p.plain.source == nil {
		p.plain = b.plain
	}
	if p.masked.source == nil {
		p.masked = b.masked
	}
	if p.plain.source != nil && p.masked.source != nil {
		return fmt.Errorf("%v is a document, all of which is trained on, but %v has replies, which alone are: give records of one kind", p.plain, p.masked)
	}
	for _, s := range b.odd {
		if len(p.odd) == 0 || p.odd[len(p.odd)-1] != s {
			p.odd = append(p.odd, s)
		}
	}
	if p.Count == 0 {
		b.tokens = b.tokens[b.lead:]
	}
	if p.Width = widthFor(p.largest() + 1); p.masked.source != nil {
		p.Width, p.summarizer.masked, p.Examples = 4, true, appendExamples(p.Examples, b.tokens, p.Count)
	}
	p.summarizer.add(b.tokens)
	p.Count, p.untemplated = p.Count+len(b.tokens), p.untemplated || b.untemplated
	return p.keep(inMemory{pack(b.tokens, p.Width), p.Width})
}

// largest returns the largest id that a text can give.
func (e *encoder) largest() int {
	largest := min(e.tokenizer.Size(), e.Vocabulary) - 1
	for _, id := range e.betweenFiles {
		largest = max(largest, int(id))
	}
	return largest
}
