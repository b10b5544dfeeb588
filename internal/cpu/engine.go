// Package cpu is the engine that runs kernels on the host's cores.
package cpu

import (
	"fmt"
	"runtime"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/reference"
)

// New opens the CPU.
func New() backend.Engine {
	model := fmt.Sprintf("%d %s cores, plain Go", runtime.GOMAXPROCS(0), runtime.GOARCH)
	return reference.Engine{Capabilities: backend.Info{Name: "cpu", Model: model}}
}
