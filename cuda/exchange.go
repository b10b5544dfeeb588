package cuda

import (
	"cmp"
	"slices"

	"github.com/octocoral-ml/octocoral/cuda/internal/driver"
	"github.com/octocoral-ml/octocoral/internal/backend"
)

// sideStream runs a program's steps that are aside.
type sideStream struct {
	driver        *driver.Driver
	stream, event uintptr
}

func (s *sideStream) open(d *driver.Driver) error {
	if s.driver != nil {
		return nil
	}
	s.driver = d
	return d.Check(cmp.Or(d.CreateStream(&s.stream, driver.StreamNonBlocking), d.CreateEvent(&s.event, driver.EventUntimed)), "creating a second stream")
}

// order makes all later work on one stream wait for all earlier work on another.
func (s *sideStream) order(earlier, later uintptr) error {
	return s.driver.Check(cmp.Or(s.driver.Record(s.event, earlier), s.driver.StreamAwaitEvent(later, s.event, 0)), "ordering two streams")
}

func (s *sideStream) fork(start func(uintptr) error) func(uintptr) error {
	return func(main uintptr) error {
		if err := s.order(main, s.stream); err != nil {
			return err
		}
		return start(s.stream)
	}
}

func (s *sideStream) join(main uintptr) error { return s.order(s.stream, main) }

func (s *sideStream) close() error {
	if s.driver == nil {
		return nil
	}
	var result driver.Result
	if s.stream != 0 {
		// A run that failed part of the way has not joined it.
		result = cmp.Or(s.driver.AwaitStream(s.stream), s.driver.DestroyStream(s.stream))
	}
	if s.event != 0 {
		result = cmp.Or(result, s.driver.DestroyEvent(s.event))
	}
	return s.driver.Check(result, "closing a second stream")
}

func (p *program) bindExchange(k *backend.Exchange) func(stream uintptr) error {
	spans := k.Spans()
	if k.Link.Transport.OnDevice() {
		return func(stream uintptr) error { return k.Link.Exchange(k.Op, k.Root, spans, stream) }
	}
	return func(uintptr) error { return p.exchangeByHost(k, spans) }
}

// exchangeByHost waits for the stream, so it overlaps nothing.
func (p *program) exchangeByHost(k *backend.Exchange, onDevice []backend.Span) error {
	e, spans, size := p.engine, make([]backend.Span, len(onDevice)), 0
	for _, span := range onDevice {
		size += backend.RoundUp(span.Size, cacheLine)
	}
	p.host = slices.Grow(p.host[:0], size)
	rest, reads := p.host[:size], make([]backend.Readback, len(onDevice))
	for i, span := range onDevice {
		spans[i], rest = backend.Span{Host: rest[:span.Size], Size: span.Size}, rest[backend.RoundUp(span.Size, cacheLine):]
		reads[i] = backend.Readback{Dst: spans[i].Host, Src: k.Tensors[i]}
	}
	if err := e.download(reads); err != nil {
		return err
	}
	err := k.Link.Exchange(k.Op, k.Root, spans, 0)
	for i := 0; i < len(spans) && err == nil; i++ {
		err = e.upload(onDevice[i].Address, spans[i].Host)
	}
	return err
}
