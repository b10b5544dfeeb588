package weights

import (
	"errors"
	"sync"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/quant"
)

// Role is which of a linear layer's tensors is being cast.
type Role uint8

// The roles.
const (
	Input Role = iota
	Weight
	Gradient
)

// Histories is a layer's state of delayed scaling. Each history is on the
// device while some scope holds it, and on the host between times.
type Histories struct {
	// The garbage collector releases a tape's scopes from a goroutine of its own.
	mutex sync.Mutex
	all   map[historyKey]*history
}

type historyKey struct {
	role Role
	spec quant.Spec
}

type history struct {
	host    numeric.History
	device  backend.Tensor
	holders int
}

// Hold returns the history of a role under a spec, and keeps it on the device
// until scope closes.
func (h *Histories) Hold(scope *program.Scope, role Role, spec quant.Spec) backend.Tensor {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	key, heap := historyKey{role, spec}, scope.Heap
	if h.all == nil {
		h.all = map[historyKey]*history{}
	}
	if h.all[key] == nil {
		h.all[key] = &history{host: numeric.NewHistory(spec)}
	}
	state := h.all[key]
	if state.holders == 0 {
		state.device = backend.NewTensor(quant.FP32, 1, len(state.host))
		if err := heap.Alloc(state.device.Buffer, backend.ForScales); err != nil {
			scope.Fail(err)
			return state.device
		}
		scope.Fail(backend.WriteFloats(heap, state.device, state.host))
	}
	state.holders++
	scope.Defer(func() error {
		h.mutex.Lock()
		defer h.mutex.Unlock()
		if state.holders--; state.holders > 0 {
			return nil
		}
		defer heap.Free(state.device.Buffer)
		if err := heap.Read(backend.Bytes(state.host), state.device); !errors.Is(err, backend.ErrClosed) {
			return err
		}
		return nil
	})
	return state.device
}
