package cuda

import (
	"cmp"
	"errors"
	"slices"
	"unsafe"

	"github.com/octocoral-ml/octocoral/cuda/internal/driver"
	"github.com/octocoral-ml/octocoral/cuda/internal/plan"
	"github.com/octocoral-ml/octocoral/internal/backend"
)

const (
	stagingChunks = 4
	stagingChunk  = 1 << 20 // bytes
	cacheLine     = 64
)

// staging is a ring of pinned host memory. Copies from it are asynchronous, so a
// write waits only if the stream is a whole ring behind.
type staging struct {
	driver *driver.Driver
	stream uintptr
	memory unsafe.Pointer
	// drained[i] completes once the stream has done all its copies through chunk i.
	drained     [stagingChunks]uintptr
	chunk, used int
}

func (s *staging) open(d *driver.Driver, stream uintptr) error {
	s.driver, s.stream = d, stream
	result := d.AllocHost(&s.memory, stagingChunks*stagingChunk)
	for i := range s.drained {
		result = cmp.Or(result, d.CreateEvent(&s.drained[i], driver.EventUntimed))
	}
	return d.Check(result, "pinning host memory")
}

func (s *staging) close() (result driver.Result) {
	for _, event := range s.drained {
		if event != 0 {
			result = cmp.Or(result, s.driver.DestroyEvent(event))
		}
	}
	if s.memory != nil {
		result = cmp.Or(result, s.driver.FreeHost(s.memory))
	}
	return result
}

// reserve returns size bytes, at most a chunk, for a copy that is enqueued before
// the next call.
func (s *staging) reserve(size int) (unsafe.Pointer, error) {
	if s.used+size > stagingChunk {
		next := (s.chunk + 1) % stagingChunks
		if result := cmp.Or(s.driver.Record(s.drained[s.chunk], s.stream), s.driver.AwaitEvent(s.drained[next])); result != driver.Success {
			return nil, s.driver.Check(result, "waiting for earlier copies")
		}
		s.chunk, s.used = next, 0
	}
	start := unsafe.Add(s.memory, s.chunk*stagingChunk+s.used)
	s.used += backend.RoundUp(size, cacheLine)
	return start, nil
}

var errNoPlace = errors.New("a tensor is not in the GPU's memory: it was never allocated there, or has been freed")

// placed reports whether all of a tensor's bytes are on a GPU.
func placed(t backend.Tensor) bool {
	return t.Size() == 0 || t.Present() && t.Buffer.Address != 0
}

// Write enqueues a copy of src, cut to dst's size.
func (e *engine) Write(dst backend.Tensor, src []byte) error {
	if !placed(dst) {
		return errNoPlace
	}
	return e.do(func() error { return e.upload(plan.Address(dst), src[:min(len(src), dst.Size())]) })
}

func (e *engine) upload(dst uintptr, src []byte) error {
	for part := range slices.Chunk(src, stagingChunk) {
		pinned, err := e.staging.reserve(len(part))
		if err != nil {
			return err
		}
		copy(unsafe.Slice((*byte)(pinned), len(part)), part)
		if err := e.driver.Check(e.driver.Upload(dst, pinned, len(part), e.stream), "copying to the GPU"); err != nil {
			return err
		}
		dst += uintptr(len(part))
	}
	return nil
}

// Read waits for the stream and copies as much of src as fits in dst.
func (e *engine) Read(dst []byte, src backend.Tensor) error {
	return e.ReadAll([]backend.Readback{{Dst: dst, Src: src}})
}

// ReadAll is Read for several tensors, with one wait.
func (e *engine) ReadAll(reads []backend.Readback) error {
	size := 0
	for _, r := range reads {
		if size += len(wanted(r)); !placed(r.Src) {
			return errNoPlace
		}
	}
	return e.do(func() error {
		if size > stagingChunk { // the driver overlaps the parts of a large copy itself
			return e.download(reads)
		}
		pinned, err := e.staging.reserve(size)
		if err != nil {
			return err
		}
		staged, rest := slices.Clone(reads), unsafe.Slice((*byte)(pinned), size)
		for i, r := range reads {
			staged[i].Dst, rest = rest[:len(wanted(r))], rest[len(wanted(r)):]
		}
		err = e.download(staged)
		for i, r := range reads {
			copy(r.Dst, staged[i].Dst)
		}
		return err
	})
}

func wanted(r backend.Readback) []byte { return r.Dst[:min(len(r.Dst), r.Src.Size())] }

func (e *engine) download(reads []backend.Readback) error {
	result := driver.Success
	for _, r := range reads {
		if dst := wanted(r); len(dst) > 0 {
			result = cmp.Or(result, e.driver.Download(unsafe.Pointer(&dst[0]), plan.Address(r.Src), len(dst), e.stream))
		}
	}
	return cmp.Or(e.await(), e.driver.Check(result, "copying from the GPU"))
}
