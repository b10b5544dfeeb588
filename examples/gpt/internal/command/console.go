package command

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/octocoral-ml/octocoral/study"
)

// ErrInterrupted ends a command that was asked to stop, after it has saved its work.
var ErrInterrupted = study.ErrInterrupted

// interrupted turns the error of a cancelled context into ErrInterrupted.
func interrupted(err error) error {
	if errors.Is(err, context.Canceled) {
		return ErrInterrupted
	}
	return err
}

// Console is where a command talks: results on Out, and all else on Err.
type Console struct {
	Out, Err io.Writer
	// JSON makes the result one JSON object.
	JSON bool
	// Started is when the program did.
	Started time.Time
}

func (c *Console) sayf(format string, args ...any) { fmt.Fprintf(c.Err, format+"\n", args...) }

// result prints a command's result: value as JSON, or else whatever asText writes.
func (c *Console) result(value any, asText func(out io.Writer) error) error {
	if !c.JSON {
		return asText(c.Out)
	}
	encoder := json.NewEncoder(c.Out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
