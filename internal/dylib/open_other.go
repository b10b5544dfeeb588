//go:build !linux

package dylib

import (
	"errors"
	"fmt"
	"runtime"
)

// Open fails: libraries are loaded on Linux only.
func Open(string) (*Library, error) {
	return nil, fmt.Errorf("%w on %s", errors.ErrUnsupported, runtime.GOOS)
}

func (*Library) symbol(string) (uintptr, error) { return 0, errors.ErrUnsupported }
