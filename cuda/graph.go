package cuda

import (
	"cmp"
	"time"

	"github.com/octocoral-ml/octocoral/cuda/internal/driver"
)

// capture returns, ready to replay, the graph of what enqueue starts on a stream.
// Nothing runs. The stream is a new one, as an adopted one may not allow capture.
func (e *engine) capture(enqueue func(stream uintptr) error) (uintptr, error) {
	contextWide.Lock()
	defer contextWide.Unlock()
	d := e.driver
	var stream, graph, instance uintptr
	if err := d.Check(d.CreateStream(&stream, driver.StreamNonBlocking), "creating a stream"); err != nil {
		return 0, err
	}
	defer d.DestroyStream(stream)
	if err := d.Check(d.BeginCapture(stream, driver.CaptureThreadLocal), "beginning a capture"); err != nil {
		return 0, err
	}
	err := cmp.Or(enqueue(stream), d.Check(d.EndCapture(stream, &graph), "capturing a graph"))
	if graph != 0 {
		defer d.DestroyGraph(graph)
	}
	if err == nil {
		err = d.Check(d.Instantiate(&instance, graph, 0), "instantiating a graph")
	}
	return instance, err
}

func (e *engine) replay(graph uintptr) error {
	return e.driver.Check(e.driver.LaunchInstance(graph, e.stream), "launching a graph")
}

// destroyGraph releases a graph, if there is one, once its replays have ended.
func (e *engine) destroyGraph(graph uintptr) error {
	if graph == 0 {
		return nil
	}
	err := e.await()
	contextWide.Lock()
	defer contextWide.Unlock()
	return cmp.Or(err, e.driver.Check(e.driver.DestroyInstance(graph), "destroying a graph"))
}

// Profile runs the program once, and returns each kernel's time on the device. The
// run is a graph of its own with an event between kernels, so the host's pace plays
// no part; each time includes the few microseconds that an event takes.
func (p *program) Profile() ([]time.Duration, error) {
	e, d := p.engine, p.engine.driver
	times := make([]time.Duration, len(p.kernels))
	err := p.do(func() error {
		events := make([]uintptr, len(p.kernels)+1)
		for i := range events {
			if err := d.Check(d.CreateEvent(&events[i], driver.EventTimed), "creating an event"); err != nil {
				return err
			}
			defer d.DestroyEvent(events[i])
		}
		graph, err := e.capture(func(stream uintptr) error { return p.enqueueBetween(events, stream) })
		if err == nil {
			err = cmp.Or(e.replay(graph), e.destroyGraph(graph))
		}
		for i := 0; i < len(times) && err == nil; i++ {
			var milliseconds float32
			err = d.Check(d.Elapsed(&milliseconds, events[i], events[i+1]), "reading an event")
			times[i] = time.Duration(float64(milliseconds) * float64(time.Millisecond))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return times, nil
}

// enqueueBetween starts one run in which kernel i lies between events i and i+1.
func (p *program) enqueueBetween(events []uintptr, stream uintptr) error {
	d := p.engine.driver
	err := p.engine.clear(p.memory, p.zeroed, stream)
	for i := 0; i < len(events) && err == nil; i++ {
		err = d.Check(d.RecordWithFlags(events[i], stream, driver.RecordExternal), "recording an event")
		if err == nil && i < len(p.kernels) {
			err = p.enqueueKernel(i, stream)
		}
	}
	return err
}
