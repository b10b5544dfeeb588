package nccl

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/octocoral-ml/octocoral/internal/dylib"
)

// IDSize is the bytes of an ncclUniqueId.
const IDSize = 128

// From nccl.h.
const (
	typeByte, typeInt32, typeFloat32 = 1, 2, 7
	opSum, opMax                     = 0, 2
	inProgress                       = 7
)

// result is an ncclResult_t.
type result int32

// config is the first ncclConfig_t, of version 2.14. Later versions fill in the rest.
type config struct {
	size           uintptr
	magic, version uint32
	blocking, _    int32
}

// calls are the library's functions. Communicators, streams and device addresses are uintptrs.
type calls struct {
	Version     func(code *int32) result      `c:"ncclGetVersion"`
	ErrorString func(r result) string         `c:"ncclGetErrorString"`
	LastError   func(comm uintptr) string     `c:"ncclGetLastError"`
	UniqueID    func(id *[IDSize]byte) result `c:"ncclGetUniqueId"`
	// This form, from version 2.23 on, takes the id by pointer.
	Init     func(comm *uintptr, size, rank, ids int32, id *[IDSize]byte, config *config) result `c:"ncclCommInitRankScalable"`
	State    func(comm uintptr, state *result) result                                            `c:"ncclCommGetAsyncError"`
	Finalize func(comm uintptr) result                                                           `c:"ncclCommFinalize"`
	Destroy  func(comm uintptr) result                                                           `c:"ncclCommDestroy"`
	Abort    func(comm uintptr) result                                                           `c:"ncclCommAbort"`

	GroupStart func() result                                                                        `c:"ncclGroupStart"`
	GroupEnd   func() result                                                                        `c:"ncclGroupEnd"`
	AllReduce  func(from, to uintptr, count int, dataType, op int32, comm, stream uintptr) result   `c:"ncclAllReduce"`
	Broadcast  func(from, to uintptr, count int, dataType, root int32, comm, stream uintptr) result `c:"ncclBroadcast"`
	AllGather  func(from, to uintptr, count int, dataType int32, comm, stream uintptr) result       `c:"ncclAllGather"`
	Send       func(from uintptr, count int, dataType, peer int32, comm, stream uintptr) result     `c:"ncclSend"`
	Receive    func(to uintptr, count int, dataType, peer int32, comm, stream uintptr) result       `c:"ncclRecv"`
}

// Library is a loaded NCCL.
type Library struct {
	Version, Path string
	calls         calls
}

// Installed finds the library, once. Its error is one line with the cause and the mend.
var Installed = sync.OnceValues(func() (*Library, error) {
	l := new(Library)
	err := dylib.Find([]string{"libnccl.so.2"}, dylib.ToolkitFolders(), func(library *dylib.Library) error {
		l.Path = library.Path
		return library.Bind(&l.calls)
	})
	if err != nil {
		return nil, fmt.Errorf("NCCL 2.23 or later is needed (libnccl.so.2: %w); run `pip install --upgrade nvidia-nccl-cu13`, or -cu12 under a CUDA 12 driver", err)
	}
	var code int32
	l.calls.Version(&code)
	l.Version = fmt.Sprintf("%d.%d.%d", code/10000, code/100%100, code%100)
	return l, nil
})

// NewID makes this process the one that the others meet at. It needs a GPU's context to be current.
func (l *Library) NewID() ([]byte, error) {
	var id [IDSize]byte
	return id[:], l.check(l.calls.UniqueID(&id), "making an id")
}

func (l *Library) check(r result, doing string) error {
	if r == 0 || r == inProgress {
		return nil
	}
	return fmt.Errorf("NCCL, %s: %s (%s)", doing, l.calls.ErrorString(r), cmp.Or(l.calls.LastError(0), "NCCL_DEBUG=WARN tells more"))
}
