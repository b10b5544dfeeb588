package command

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/optim"
)

// weightBytes is what each parameter takes on the host, and on a device that only runs forward.
const weightBytes = 4

// stateBytes is what a parameter's weight, gradient and moments take in training.
// Under O3, the moments may be another rank's.
var stateBytes = map[optim.Level]int{optim.FP32: 16, optim.O1: 11, optim.O2: 6, optim.O3: 3}

// checkTrainingMemory refuses a model whose state cannot fit, before any of it is made.
// The activations are checked when the step is planned.
func (s *setup) checkTrainingMemory() error {
	for _, plan := range s.plans {
		settings, err := s.settingsFor(plan)
		if err != nil {
			return err
		}
		advice := "use a smaller --model"
		if settings.Level < optim.O2 {
			advice += fmt.Sprintf(", or --optimizer o2, which keeps %d bytes a parameter in place of %d", stateBytes[optim.O2], stateBytes[settings.Level])
		}
		if err := s.checkMemory(stateBytes[settings.Level]); err != nil {
			return fmt.Errorf("training %s: %w; %s", s.source.Name, err, advice)
		}
	}
	return nil
}

// checkMemory asks for the weights on the host, and for so many bytes a parameter on the device.
func (s *setup) checkMemory(onDevice int) error {
	parameters := int64(s.source.Config.Parameters())
	if s.onCPU() {
		return s.device.CheckMemory(parameters * int64(weightBytes+onDevice))
	}
	if err := s.device.CheckMemory(parameters * int64(onDevice)); err != nil {
		return err
	}
	return checkHostMemory(int(parameters))
}

func checkHostMemory(parameters int) error {
	host, err := autograd.Open("cpu")
	if err != nil {
		return err
	}
	defer host.Close()
	return host.CheckMemory(int64(parameters) * weightBytes)
}
