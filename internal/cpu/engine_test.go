package cpu

import (
	"testing"

	"github.com/octocoral-ml/octocoral/internal/kerneltest"
)

func TestKernels(t *testing.T) { kerneltest.Run(t, New()) }
