package kerneltest

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/reference"
)

// session is one case, declared twice: in host memory and on the engine under test.
type session struct {
	engine       backend.Engine
	host, device *Setup
	placed       []*backend.Buffer
}

// Check runs the case, and describes the first mismatch in each tensor of the
// first stage that has any.
func (c Case) Check(engine backend.Engine) error {
	s, err := c.open(engine)
	defer s.close()
	if err != nil {
		return err
	}
	for i := range s.host.stages {
		if err := s.check(i); err != nil {
			return fmt.Errorf("stage %d of %d: %w", i+1, len(s.host.stages), err)
		}
	}
	return nil
}

func (c Case) open(engine backend.Engine) (*session, error) {
	s := &session{engine: engine, host: c.declare(), device: c.declare()}
	for i, t := range s.host.tensors {
		must(reference.Engine{}.Alloc(t.Buffer))
		fillPoison(t.Buffer.Host)
		buffer := s.device.tensors[i].Buffer
		if err := engine.Alloc(buffer); err != nil {
			return s, fmt.Errorf("allocating %s: %w", t.name, err)
		}
		s.placed = append(s.placed, buffer)
	}
	return s, nil
}

func (s *session) close() {
	for _, buffer := range s.placed {
		s.engine.Free(buffer)
	}
}

func (s *session) check(index int) error {
	stage := s.host.stages[index]
	for _, prepare := range stage.prepare {
		prepare()
	}
	got, err := s.runRepeatably(s.device.stages[index].kernels)
	if err != nil {
		return err
	}
	magnitudes := map[*backend.Buffer][]float64{}
	for buffer, bound := range stage.bounds {
		if buffer != nil && bound.Magnitudes != nil {
			magnitudes[buffer] = bound.Magnitudes()
		}
	}
	for _, kernel := range stage.expected {
		reference.Run(kernel, s.host.hostControl())
	}
	var mismatches []error
	for i, t := range s.host.tensors {
		allowed := exactly
		if bound, ok := stage.bounds[t.Buffer]; ok {
			allowed = bound.tolerance(t.Format, magnitudes[t.Buffer])
		}
		mismatches = append(mismatches, t.compare(got[i], t.Buffer.Host, allowed))
		copy(t.Buffer.Host, got[i])
	}
	return errors.Join(mismatches...)
}

// runRepeatably runs kernels from the host's bytes, once as separate launches and
// twice captured, and returns each buffer's bytes if all three runs agree.
func (s *session) runRepeatably(kernels []backend.Kernel) ([][]byte, error) {
	var programs [2]backend.Program
	for i := range programs {
		program, err := s.engine.Compile(kernels, backend.Options{Control: s.device.control, Capture: i == 1})
		if err != nil {
			return nil, fmt.Errorf("compiling: %w", err)
		}
		defer program.Close()
		programs[i] = program
	}
	first, err := s.run(programs[0])
	if err != nil {
		return nil, err
	}
	for run := 2; run <= 3; run++ {
		again, err := s.run(programs[1])
		if err != nil {
			return nil, err
		}
		for i, t := range s.host.tensors {
			if !bytes.Equal(again[i], first[i]) {
				return nil, errors.Join(
					fmt.Errorf("%s: run %d gave other bits than run 1", t.name, run),
					t.compare(again[i], first[i], exactly))
			}
		}
	}
	return first, nil
}

func (s *session) run(program backend.Program) ([][]byte, error) {
	if err := s.upload(); err != nil {
		return nil, err
	}
	if err := program.Run(); err != nil {
		return nil, fmt.Errorf("running: %w", err)
	}
	contents := make([][]byte, len(s.placed))
	for i, buffer := range s.placed {
		contents[i] = make([]byte, buffer.Size)
		if err := s.engine.Read(contents[i], whole(buffer)); err != nil {
			return nil, fmt.Errorf("reading %s: %w", s.host.tensors[i].name, err)
		}
	}
	return contents, nil
}

func (s *session) upload() error {
	for i, t := range s.host.tensors {
		if err := s.engine.Write(whole(s.placed[i]), t.Buffer.Host); err != nil {
			return fmt.Errorf("writing %s: %w", t.name, err)
		}
	}
	return nil
}
