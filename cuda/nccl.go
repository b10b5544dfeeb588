package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/octocoral-ml/octocoral/cuda/internal/nccl"
	"github.com/octocoral-ml/octocoral/internal/backend"
)

var installedNCCL = sync.OnceValues(func() (*nccl.Calls, error) {
	calls, err := nccl.Load()
	if err != nil {
		return nil, fmt.Errorf("NCCL 2.23 or later is needed (libnccl.so.2: %w); run `pip install --upgrade nvidia-nccl-cu%d`",
			err, min(cmp.Or(installed.driverMajor(), 13), 13))
	}
	return calls, nil
})

// UUID is the GPU's, or its MIG instance's.
func (e *engine) UUID() ([]byte, error) {
	id := make([]byte, 16)
	return id, e.driver.Check(e.driver.DeviceUUID(id, e.device), "identifying "+e.name())
}

// LoadNCCL reports whether the library can be used.
func (*engine) LoadNCCL() error {
	_, err := installedNCCL()
	return err
}

// NewNCCLID makes this process the one that the others meet at.
func (e *engine) NewNCCLID() ([]byte, error) {
	calls, err := installedNCCL()
	if err != nil {
		return nil, err
	}
	var id [nccl.IDSize]byte
	return id[:], e.do(func() error { return calls.Check(calls.UniqueID(&id), "making an id") })
}

// JoinNCCL waits for every rank to call it with the same id.
func (e *engine) JoinNCCL(id []byte, rank, size int, timeout time.Duration) (backend.Transport, error) {
	calls, err := installedNCCL()
	if err != nil {
		return nil, err
	}
	if len(id) != nccl.IDSize {
		return nil, fmt.Errorf("NCCL's id has %d bytes, not %d", len(id), nccl.IDSize)
	}
	t := &ncclTransport{engine: e, comm: nccl.Comm{Calls: calls, Rank: rank, Size: size}, timeout: timeout}
	t.abort = sync.OnceValue(func() error {
		return t.bounded(min(timeout, abortPatience), func() error { return calls.Check(calls.Abort(t.comm.Handle), "aborting") })
	})
	err = t.bounded(timeout, func() error {
		return calls.Check(calls.Init(&t.comm.Handle, int32(size), int32(rank), 1, (*[nccl.IDSize]byte)(id), nil), "joining the ranks")
	})
	if err != nil {
		return nil, err
	}
	if err := t.Guard(t.warmUp); err != nil {
		return nil, errors.Join(err, t.Close(true))
	}
	return t, nil
}

// abortPatience bounds NCCL's clean-up after an abort, which waits for graphs that may never be destroyed.
const abortPatience = 10 * time.Second

// ncclTransport is a backend.Transport. It serves any engine of its GPU.
type ncclTransport struct {
	engine  *engine
	comm    nccl.Comm
	timeout time.Duration
	// abort makes NCCL's kernels return, which frees a stream that waits for a dead rank.
	abort   func() error
	expired atomic.Bool
	// buffer is what Gather passes through.
	buffer backend.Buffer
}

// bounded gives up on a call that cannot be interrupted, which therefore must not hold the engine.
func (t *ncclTransport) bounded(timeout time.Duration, call func() error) error {
	done := make(chan error, 1)
	go func() { done <- t.engine.driver.Within(t.engine.context, call) }()
	select {
	case err := <-done:
		return err
	case <-time.After(timeout):
		return backend.Silence(timeout)
	}
}

// enqueue starts nothing after a timeout, whose abort frees the communicator.
func (t *ncclTransport) enqueue(op backend.Collective, root int, spans []backend.Span, stream uintptr) error {
	if t.expired.Load() {
		return backend.Silence(t.timeout)
	}
	return t.comm.Enqueue(op, root, spans, stream)
}

// warmUp has NCCL connect the ranks now, and not in the middle of a capture.
func (t *ncclTransport) warmUp() error {
	size := backend.Alignment * t.comm.Size
	all, err := t.room(2 * size)
	if err != nil {
		return err
	}
	spans := []backend.Span{{Address: all.Buffer.Address, Size: size}, {Address: all.Buffer.Address + uintptr(size), Size: size}}
	return t.engine.do(func() (err error) {
		for op := backend.Sum; op <= backend.AllGather && err == nil; op++ {
			err = t.enqueue(op, 0, spans, t.engine.stream)
		}
		return cmp.Or(err, t.engine.await())
	})
}

func (t *ncclTransport) room(size int) (all backend.Tensor, err error) {
	if t.buffer.Size < size {
		t.engine.Free(&t.buffer)
		t.buffer.Size = size
		err = t.engine.Alloc(&t.buffer)
	}
	return backend.Tensor{Buffer: &t.buffer, Rows: 1, Cols: size, Format: backend.WireFormat}, err
}

func (*ncclTransport) OnDevice() bool { return true }

// Exchange can itself wait for other ranks, the first time that NCCL picks an algorithm.
func (t *ncclTransport) Exchange(op backend.Collective, root int, spans []backend.Span, stream uintptr) error {
	return t.Guard(func() error { return t.enqueue(op, root, spans, stream) })
}

func (t *ncclTransport) Gather(all []byte) error {
	e := t.engine
	room, err := t.room(len(all))
	if err == nil {
		err = e.Write(room, all)
	}
	if err != nil {
		return err
	}
	spans := []backend.Span{{Address: t.buffer.Address, Size: len(all)}}
	return cmp.Or(e.do(func() error { return t.enqueue(backend.AllGather, 0, spans, e.stream) }), e.Read(all, room))
}

func (t *ncclTransport) Guard(work func() error) (err error) {
	if !t.expired.Load() {
		timer := time.AfterFunc(t.timeout, func() {
			t.expired.Store(true)
			_ = t.abort() // Close reports it
		})
		err = work()
		if !timer.Stop() {
			t.expired.Store(true)
		}
	}
	if t.expired.Load() {
		return backend.Silence(t.timeout)
	}
	return err
}

func (t *ncclTransport) Close(abort bool) error {
	defer t.engine.Free(&t.buffer)
	if abort || t.expired.Load() {
		return t.abort()
	}
	return t.bounded(t.timeout, func() error { return t.comm.Check(t.comm.Destroy(t.comm.Handle), "closing") })
}
