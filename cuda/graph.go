package cuda

import (
	"cmp"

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
