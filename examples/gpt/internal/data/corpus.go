package data

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
)

// Corpus is the tokens of some files, every one of them within a vocabulary.
type Corpus struct {
	// Name says where they came from, for messages.
	Name string
	Tokens
	Summary
	files []*os.File // token files stay open
	maps  maps
}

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
// match a glob. They are either all text or all llm.c token files. It tells notify
// of text that is not UTF-8.
func Read(ctx context.Context, pattern string, vocabulary int, notify func(format string, args ...any)) (*Corpus, error) {
	paths, err := findFiles(pattern)
	if err != nil {
		return nil, err
	}
	r := reading{corpus: &Corpus{Name: pattern}, paths: paths, vocabulary: vocabulary}
	if err := r.readAll(ctx); err != nil {
		return nil, errors.Join(err, r.corpus.Close())
	}
	if len(r.odd) > 0 {
		notify("%q is not UTF-8 text, but is used anyway (such files: %d of %d)", r.odd[0], len(r.odd), len(paths))
	}
	return r.corpus, nil
}

// reading is the state of one Read. The first file decides between text and stored.
type reading struct {
	corpus     *Corpus
	paths      []string
	vocabulary int
	text       encoder
	textBytes  int64
	stored     joined
	odd        []string
}

func (r *reading) readAll(ctx context.Context) (err error) {
	for _, path := range r.paths {
		if err := r.add(ctx, path); err != nil {
			return err
		}
	}
	c := r.corpus
	if c.Tokens = &r.stored; r.text != nil {
		if c.Tokens, err = r.text.finish(); err != nil {
			return err
		}
	}
	if c.Len() == 0 {
		return fmt.Errorf("%q is empty: give some text to learn from", c.Name)
	}
	c.Summary, err = summarize(ctx, c.Tokens)
	return err
}

// add opens a file only once, so that it may be a pipe.
func (r *reading) add(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	in := bufio.NewReader(file)
	head, err := in.Peek(headerBytes)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	switch tokens := isTokenFile(head); {
	case err != nil:
	case tokens && r.text == nil:
		r.corpus.files = append(r.corpus.files, file)
		return r.addTokens(file, head)
	case tokens:
		err = mixed(path, r.paths[0])
	case len(r.corpus.files) > 0:
		err = mixed(r.paths[0], path)
	default:
		err = r.addText(ctx, path, in, head)
	}
	return errors.Join(err, file.Close())
}

func mixed(tokens, other string) error {
	return fmt.Errorf("%q is an llm.c token file, but %q is text or is damaged: give files of one kind, as with a glob", tokens, other)
}

func (r *reading) addTokens(file *os.File, head []byte) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%q gives a token file through a pipe or a device, which cannot be mapped: name the file itself", file.Name())
	}
	count, err := parseHeader(head, info.Size())
	if err != nil {
		return fmt.Errorf("%q %w", file.Name(), err)
	}
	r.stored.add(&tokenFile{file: file, count: count, vocabulary: r.vocabulary, maps: &r.corpus.maps})
	return nil
}

// mostTextBytes turns what would exhaust most machines' memory into a message.
const mostTextBytes = 8 << 30

var errTooMuchText = errors.New("text is held in memory, and so limited to 8 GiB: make llm.c token files of it")

func (r *reading) addText(ctx context.Context, path string, in io.Reader, head []byte) (err error) {
	if in, err = asUTF8(in, head); err != nil {
		return fmt.Errorf("%q %w", path, err)
	}
	if r.text == nil {
		size := totalSize(r.paths)
		if size > mostTextBytes {
			return errTooMuchText
		}
		if r.text, err = newEncoder(r.vocabulary, int(size)); err != nil {
			return err
		}
	}
	passages, odd := newPassages(in), false
	for first := true; passages.Scan(); first = false {
		if err := ctx.Err(); err != nil {
			return err
		}
		passage := withUnixLines(passages.Bytes())
		if r.textBytes += int64(len(passage)); r.textBytes > mostTextBytes {
			return errTooMuchText
		}
		odd = odd || !isText(passage)
		r.text.add(passage, first)
	}
	if odd {
		r.odd = append(r.odd, path)
	}
	return passages.Err()
}

// totalSize is only a forecast: pipes have no size, and a missing file is reported in its turn.
func totalSize(paths []string) (size int64) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			size += info.Size()
		}
	}
	return size
}
