package cuda

import (
	"errors"
	"fmt"

	"github.com/octocoral-ml/octocoral/cuda/internal/driver"
	"github.com/octocoral-ml/octocoral/internal/backend"
)

// Device is an open GPU. It is safe for concurrent use.
type Device = backend.Device

// Open opens the GPU of that ordinal, counted from 0, in its primary context and
// on a stream of its own. A GPU may be open several times at once.
//
// The error names what is missing and how to get it. It is [ErrNoGPU] where there
// is no driver or no device.
func Open(ordinal int) (*Device, error) {
	e, err := installed.open(ordinal)
	if err != nil {
		return nil, err
	}
	return backend.NewDevice(e), nil
}

func (s *system) open(ordinal int) (*engine, error) {
	g, err := s.find(ordinal)
	if err != nil {
		return nil, err
	}
	e := newEngine(g)
	if err := g.driver.Check(g.driver.RetainContext(&e.context, g.device), "opening "+g.name()); err != nil {
		return nil, fmt.Errorf("%w; see in nvidia-smi whether other programs fill or reserve it", err)
	}
	e.ownsContext = true
	err = e.do(func() error {
		return g.driver.Check(g.driver.CreateStream(&e.stream, driver.StreamNonBlocking), "creating a stream")
	})
	if err == nil {
		err = e.do(e.start)
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}
