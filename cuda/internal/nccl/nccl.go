// Package nccl binds the part of NVIDIA's NCCL that data parallelism uses. Each
// call needs its GPU's context to be current.
package nccl

import (
	"cmp"
	"fmt"
	"unsafe"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/dylib"
)

// IDSize is the bytes of an ncclUniqueId.
const IDSize = 128

// From nccl.h.
const (
	typeByte, typeInt32, typeFloat32 = 1, 2, 7
	opSum, opMax                     = 0, 2
)

// Result is an ncclResult_t.
type Result int32

// Calls are the library's functions. Communicators, streams and device addresses are uintptrs.
type Calls struct {
	ErrorString func(r Result) string         `c:"ncclGetErrorString"`
	LastError   func(comm uintptr) string     `c:"ncclGetLastError"`
	UniqueID    func(id *[IDSize]byte) Result `c:"ncclGetUniqueId"`
	// This form, from version 2.23 on, takes the id by pointer.
	Init    func(comm *uintptr, size, rank, ids int32, id *[IDSize]byte, config unsafe.Pointer) Result `c:"ncclCommInitRankScalable"`
	Destroy func(comm uintptr) Result                                                                  `c:"ncclCommDestroy"`
	Abort   func(comm uintptr) Result                                                                  `c:"ncclCommAbort"`

	GroupStart func() Result                                                                        `c:"ncclGroupStart"`
	GroupEnd   func() Result                                                                        `c:"ncclGroupEnd"`
	AllReduce  func(from, to uintptr, count int, dataType, op int32, comm, stream uintptr) Result   `c:"ncclAllReduce"`
	Broadcast  func(from, to uintptr, count int, dataType, root int32, comm, stream uintptr) Result `c:"ncclBroadcast"`
	AllGather  func(from, to uintptr, count int, dataType int32, comm, stream uintptr) Result       `c:"ncclAllGather"`
	Send       func(from uintptr, count int, dataType, peer int32, comm, stream uintptr) Result     `c:"ncclSend"`
	Receive    func(to uintptr, count int, dataType, peer int32, comm, stream uintptr) Result       `c:"ncclRecv"`
}

// Load finds the library.
func Load() (*Calls, error) {
	calls := new(Calls)
	return calls, dylib.Find([]string{"libnccl.so.2"}, dylib.ToolkitFolders(), func(library *dylib.Library) error { return library.Bind(calls) })
}

// Check turns a result into an error that says what was being done.
func (c *Calls) Check(r Result, doing string) error {
	if r == 0 {
		return nil
	}
	return fmt.Errorf("NCCL, %s: %s (%s)", doing, c.ErrorString(r), cmp.Or(c.LastError(0), "NCCL_DEBUG=WARN tells more"))
}

// Comm is one rank's communicator.
type Comm struct {
	*Calls
	Handle     uintptr
	Rank, Size int
}

// Enqueue starts a collective on a stream. All its spans go in one group, which NCCL launches together.
func (c *Comm) Enqueue(op backend.Collective, root int, spans []backend.Span, stream uintptr) error {
	result := c.GroupStart()
	if op == backend.AllToAll {
		part := spans[0].Size / c.Size
		for peer := range c.Size {
			at := uintptr(peer * part)
			result = cmp.Or(result,
				c.Send(spans[0].Address+at, part, typeByte, int32(peer), c.Handle, stream),
				c.Receive(spans[1].Address+at, part, typeByte, int32(peer), c.Handle, stream))
		}
	} else {
		for _, span := range spans {
			result = cmp.Or(result, c.inPlace(op, root, span, stream))
		}
	}
	return c.Check(cmp.Or(result, c.GroupEnd()), "starting a collective")
}

func (c *Comm) inPlace(op backend.Collective, root int, span backend.Span, stream uintptr) Result {
	switch at := span.Address; op {
	case backend.Sum:
		return c.AllReduce(at, at, span.Size/4, typeFloat32, opSum, c.Handle, stream)
	case backend.Max:
		return c.AllReduce(at, at, span.Size/4, typeInt32, opMax, c.Handle, stream)
	case backend.Broadcast:
		return c.Broadcast(at, at, span.Size, typeByte, int32(root), c.Handle, stream)
	default:
		part := span.Size / c.Size
		return c.AllGather(at+uintptr(c.Rank*part), at, part, typeByte, c.Handle, stream)
	}
}
