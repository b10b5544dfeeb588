package data

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/octocoral-ml/octocoral/tokenizer"
)

// Corpus is the tokens of some files, every one of them within a vocabulary.
type Corpus struct {
	// Name says where they came from, for messages.
	Name string
	Tokens
	Summary
	examples *examples // nil unless it is masked
	notify   func(format string, args ...any)
	sources  fileSet
	files    []*os.File // the token files that stay open
	maps     mappings
}

// Holds reports whether a file, under any of its names, is one that the tokens came from.
func (c *Corpus) Holds(path string) bool { return c.sources.has(path) }

// Options say how files become tokens.
type Options struct {
	Vocabulary int
	// Tokenizer is called only if there is text, so token files need none. Nil means
	// bytes for a vocabulary of 256, and GPT-2's for one that has room for its tokens.
	Tokenizer func() (*tokenizer.Tokenizer, error)
	// Ends, if set, gives the tokens that end a text, of which the first replaces the
	// tokenizer's EOS. Bytes have no such token.
	Ends func() []int32
	// TokenFormat is "uint16" or "uint32", for token files that have no llm.c header.
	TokenFormat string
	// Notify is told of whatever is odd but can be used.
	Notify func(format string, args ...any)
	// Progress, if set, shows how far the tokenizing of a large text is.
	Progress io.Writer
	// LeaveOut, if set, picks files that are not to be read.
	LeaveOut func(path string) bool
	// CheckMemory, if set, may refuse the bytes that a text is about to take.
	CheckMemory func(bytes int64) error
	// Version1 gives the tokens on which a run of checkpoint version 1 began. JSON is plain
	// text, a README is data, and Tokenizer and Ends count for nothing. Under GPT-2's
	// vocabulary, 0x7F is dropped, and a byte that is not UTF-8 becomes U+FFFD.
	Version1 bool
}

// ErrAllLeftOut is in the error of a pattern whose files Options.LeaveOut has all picked.
var ErrAllLeftOut = errors.New("all its files are left out")

// Close closes the token files.
func (c *Corpus) Close() error {
	err := c.maps.release()
	for _, file := range c.files {
		err = errors.Join(err, file.Close())
	}
	c.files = nil
	return err
}

// Read returns the tokens of a file, of all the files in a folder, or of those that
// match a glob. They are either all token files, or all text, JSON and Parquet.
func Read(ctx context.Context, pattern string, options Options) (*Corpus, error) {
	if _, known := tokenWidths[options.TokenFormat]; !known && options.TokenFormat != "" {
		return nil, fmt.Errorf("--token-format is %q: give uint16 or uint32", options.TokenFormat)
	}
	paths, err := findFiles(pattern)
	if err != nil {
		return nil, err
	}
	if options.LeaveOut != nil && len(paths) > 0 {
		if paths = slices.DeleteFunc(paths, options.LeaveOut); len(paths) == 0 {
			return nil, fmt.Errorf("%q gives no text, as %w: they were written by a run, or serve for validation", pattern, ErrAllLeftOut)
		}
	}
	c := &Corpus{Name: pattern, notify: options.Notify, sources: fileSet{}}
	if err := c.read(ctx, paths, options); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Corpus) read(ctx context.Context, paths []string, options Options) error {
	var found []*source
	for _, path := range paths {
		if err := ctx.Err(); err != nil {
			return err
		}
		s := inspect(path, options)
		defer s.close()
		found = append(found, s)
	}
	sources, err := choose(found, options)
	if err != nil {
		return err
	}
	for _, s := range sources {
		c.sources.add(s.info)
	}
	switch {
	case len(sources) == 0:
		c.Tokens = &joined{}
	case sources[0].kind == tokenIDs:
		err = c.mapTokenFiles(ctx, sources, options.Vocabulary)
	default:
		err = c.tokenize(ctx, sources, options)
	}
	if err == nil && c.Len() == 0 {
		return fmt.Errorf("%q is empty: give some text to learn from", c.Name)
	}
	return err
}

func (c *Corpus) mapTokenFiles(ctx context.Context, sources []*source, vocabulary int) (err error) {
	var all joined
	for i, s := range sources {
		stored := &tokenFile{path: s.path, info: s.info, layout: s.layout, vocabulary: vocabulary, maps: &c.maps}
		if i < mostOpenFiles {
			if stored.file, err = stored.open(); err != nil {
				return err
			}
			c.files = append(c.files, stored.file)
		}
		all.add(stored)
	}
	c.Tokens = &all
	c.Summary, err = summarize(ctx, c.Tokens)
	return err
}
