package command

import (
	"io"
	"strings"

	"github.com/octocoral-ml/octocoral/tokenizer"
)

// typist prints tokens as they come. It keeps the first error, and writes nothing after it.
type typist struct {
	out       io.Writer
	tokenizer *tokenizer.Tokenizer
	// held end within a character.
	held []int32
	err  error
}

func (t *typist) write(text string) {
	if t.err == nil {
		_, t.err = io.WriteString(t.out, text)
	}
}

func (t *typist) add(id int32) {
	const mostHeld = 64 // of bytes that never make a character
	t.held = append(t.held, id)
	if text := t.tokenizer.Decode(t.held); !strings.HasSuffix(text, "\uFFFD") || len(t.held) == mostHeld {
		t.held = t.held[:0]
		t.write(text)
	}
}

func (t *typist) finish() error {
	t.write(t.tokenizer.Decode(t.held) + "\n")
	return t.err
}
