package data

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// mostUncachedBytes is the most text that is tokenized anew at every start.
var mostUncachedBytes int64 = 64 << 20

// mostTextBytes turns what would exhaust most machines' memory into a message.
const mostTextBytes = 8 << 30

var errTooMuchText = errors.New("text that comes through a pipe, or has no cache to go to, is held in memory, and so limited to 8 GiB: " +
	"name the files themselves, and set OCTOCORAL_CACHE to a folder that can be written")

// tokenize gives the corpus the tokens of some text, in memory if it is small, and else
// mapped from the cache.
func (c *Corpus) tokenize(ctx context.Context, sources []*source, options Options) error {
	e, err := newEncoder(options)
	if err != nil {
		return err
	}
	var size int64
	for _, s := range sources {
		size += s.info.Size()
	}
	read := func(progress *progress) feed {
		return func(emit func(item) error) error {
			var done int64
			for _, s := range sources {
				if err := s.read(e, &done, func(it item) error { progress.set(done); return emit(it) }); err != nil {
					return err
				}
			}
			return nil
		}
	}
	if slices.ContainsFunc(sources, func(s *source) bool { return s.pipe != nil }) {
		return c.holdInMemory(ctx, e, size, mostTextBytes, read(nil))
	}
	cache := newCache(sources, e)
	if cache.load(c) {
		return nil
	}
	// Only reading tells how much text a compressed file holds.
	if err := c.holdInMemory(ctx, e, size, mostUncachedBytes, read(nil)); !errors.Is(err, errTooMuchText) {
		return err
	}
	err = cache.fill(ctx, c, size, read)
	if errors.Is(err, errNoCache) {
		options.Notify("%v, so %q is held in memory, and tokenized at every start: set OCTOCORAL_CACHE to a folder that can be written", err, c.Name)
		return c.holdInMemory(ctx, e, size, mostTextBytes, read(nil))
	}
	return err
}

// holdInMemory takes a text of about size bytes, and gives up on it beyond most.
func (c *Corpus) holdInMemory(ctx context.Context, e *encoder, size, most int64, read feed) error {
	if size > most {
		return errTooMuchText
	}
	if held := size; e.CheckMemory != nil {
		if widthFor(e.largest()+1) == 2 {
			held /= 2 // a token stands for about 4 bytes
		}
		if err := e.CheckMemory(held); err != nil {
			return fmt.Errorf("the text: %w; give less of it, or token files", err)
		}
	}
	var tokens joined
	limited := func(emit func(item) error) error {
		return read(func(it item) error {
			if most -= int64(len(it.text) + it.size); most < 0 {
				return errTooMuchText
			}
			return emit(it)
		})
	}
	found, err := e.run(ctx, limited, func(part inMemory) error { tokens.add(part); return nil })
	if err == nil {
		c.adopt(&tokens, found)
	}
	return err
}

func (c *Corpus) adopt(tokens Tokens, found contents) {
	if c.Tokens, c.Summary = tokens, found.Summary; len(found.Examples) > 0 {
		c.examples = &examples{flagged: tokens, index: found.Examples}
		c.Tokens = c.examples
	}
	for _, notice := range found.Notices {
		c.notify("%s", notice)
	}
}
