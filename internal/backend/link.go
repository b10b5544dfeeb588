package backend

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// ErrLost is in every error of a Link whose ranks are no longer in step.
var ErrLost = errors.New("contact with the other ranks is lost")

// Silence is the error of a transport that waited too long.
func Silence(timeout time.Duration) error {
	return fmt.Errorf("no answer for %v, so one has died, is stuck, or needs a longer timeout", timeout)
}

// Span is bytes in the host's memory, or else a GPU's.
type Span struct {
	Host    []byte
	Address uintptr
	Size    int
}

// Transport is MPI or NCCL. Every rank makes the same calls in the same order.
type Transport interface {
	// OnDevice reports whether Exchange takes a GPU's memory, and enqueues its work
	// on a stream. Otherwise it takes the host's, and returns when it is done.
	OnDevice() bool
	Exchange(op Collective, root int, spans []Span, stream uintptr) error
	// Gather fills all, which has an equal part for each rank, from their own parts.
	Gather(all []byte) error
	// Guard calls work, and ends any wait in it for ranks that do not answer.
	Guard(work func() error) error
	// Close with abort waits for no other rank.
	Close(abort bool) error
}

// Link is this process's place among those that train together. After its first
// failure it sends nothing more.
type Link struct {
	Rank, Size int
	Transport  Transport
	// Device is the name of the one that the transport serves.
	Device string
	// Sent counts the bytes of programs' exchanges.
	Sent atomic.Int64

	mutex sync.Mutex
	err   error
}

// Err returns the first failure.
func (l *Link) Err() error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.err
}

// Fail records the first failure, if err is one, and returns it.
func (l *Link) Fail(err error) error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.err == nil && err != nil {
		l.err = fmt.Errorf("%w: %w", ErrLost, err)
	}
	return l.err
}

// Exchange is Transport.Exchange. An engine on the host may leave its error to Guard.
func (l *Link) Exchange(op Collective, root int, spans []Span, stream uintptr) error {
	if err := l.Err(); err != nil {
		return err
	}
	return l.Fail(l.Transport.Exchange(op, root, spans, stream))
}

// Gather returns each rank's bytes, which are all of one length, end to end.
func (l *Link) Gather(own []byte) ([]byte, error) {
	all := make([]byte, l.Size*len(own))
	copy(all[l.Rank*len(own):], own)
	return all, l.Guard(func() error { return l.Transport.Gather(all) })
}

// Guard runs work that exchanges. If it fails part of the way, the ranks are out of step.
func (l *Link) Guard(work func() error) error {
	if err := l.Err(); err != nil {
		return err
	}
	return l.Fail(l.Transport.Guard(work))
}

// NCCLEngine is an Engine that can reach other GPUs.
type NCCLEngine interface {
	// UUID tells a GPU from every other, whatever its ordinal in a process.
	UUID() ([]byte, error)
	// LoadNCCL says how to install the library, if it is missing.
	LoadNCCL() error
	// NewNCCLID returns what one rank hands to all, for JoinNCCL.
	NewNCCLID() ([]byte, error)
	JoinNCCL(id []byte, rank, size int, timeout time.Duration) (Transport, error)
}
