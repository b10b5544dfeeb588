package hostmem

import (
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
)

// ErrShort is in the error of a request that does not fit.
var ErrShort = errors.New("not enough memory")

// stride is how many bytes may be granted between two looks at the system.
const stride = 16 << 20

var granted atomic.Int64

// Check returns an error, with both figures, unless size more bytes can be allocated.
func Check(size int64) error {
	if size < stride && granted.Add(size) < stride {
		return nil
	}
	granted.Store(0)
	if size <= free() {
		return nil
	}
	runtime.GC()
	if left := free(); size > left {
		return fmt.Errorf("%w: %d bytes (%s) are needed, and %s are free", ErrShort, size, Spell(size), Spell(max(left, 0)))
	}
	return nil
}

// Spell gives a size in MiB or GiB.
func Spell(size int64) string {
	if size < 1<<30 {
		return fmt.Sprintf("%.1f MiB", float64(size)/(1<<20))
	}
	return fmt.Sprintf("%.1f GiB", float64(size)/(1<<30))
}
