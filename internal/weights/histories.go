package weights

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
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

func (r Role) String() string {
	return [...]string{Input: "input", Weight: "weight", Gradient: "gradient"}[r]
}

// Histories is a layer's state of delayed scaling. Each history is on the
// device while some scope holds it, and on the host between times.
type Histories struct {
	// The garbage collector releases a tape's scopes from a goroutine of its own.
	mutex sync.Mutex
	all   map[string]*history // by historyName
}

// historyName spells all that sets one history of a layer apart from another
// once it has been updated. Snapshots store it, so it must not change.
func historyName(role Role, spec quant.Spec) string {
	return fmt.Sprintf("%s,%v,length=%d,margin=%d,recent=%t,warmup=%t,pow2=%t,epsilon=%g,hadamard=%t",
		role, spec.Format, spec.History.Length, spec.History.Margin, spec.History.MostRecent, spec.History.WarmUp,
		spec.Scale == quant.ScalePowerOfTwo, spec.Epsilon, spec.Hadamard)
}

// HistorySize returns how many values the history of a name has, or 0 if that is
// no history's name.
func HistorySize(name string) int {
	_, rest, _ := strings.Cut(name, ",length=")
	number, _, _ := strings.Cut(rest, ",")
	length, err := strconv.ParseUint(number, 10, 17)
	if err != nil || length == 0 {
		return 0
	}
	return len(numeric.NewHistory(quant.Spec{History: quant.History{Length: int(length)}}))
}

type history struct {
	spec    quant.Spec // set once the history has been held
	heap    *backend.Heap
	host    numeric.History
	device  backend.Tensor
	holders int
}

// Hold returns the history of a role under a spec, and keeps it on the device
// until scope closes.
func (h *Histories) Hold(scope *program.Scope, role Role, spec quant.Spec) backend.Tensor {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	key, heap := historyName(role, spec), scope.Heap
	if h.all == nil {
		h.all = map[string]*history{}
	}
	if h.all[key] == nil {
		h.all[key] = &history{host: numeric.NewHistory(spec)}
	}
	state := h.all[key]
	if state.holders == 0 {
		state.spec, state.heap = spec, heap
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

// Read returns a copy of every history, by name.
func (h *Histories) Read() (map[string]numeric.History, error) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	all := map[string]numeric.History{}
	for name, state := range h.all {
		if state.holders > 0 {
			if err := state.heap.Read(backend.Bytes(state.host), state.device); err != nil {
				return nil, err
			}
		}
		all[name] = slices.Clone(state.host)
	}
	return all, nil
}

// Replace takes over histories, each of its HistorySize. The others start afresh.
func (h *Histories) Replace(all map[string]numeric.History) (err error) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.all == nil {
		h.all = map[string]*history{}
	}
	maps.DeleteFunc(h.all, func(_ string, state *history) bool { return state.holders == 0 })
	for name, state := range h.all {
		state.host = numeric.NewHistory(state.spec)
		copy(state.host, all[name])
		err = errors.Join(err, backend.WriteFloats(state.heap, state.device, state.host))
	}
	for name, values := range all {
		if h.all[name] == nil {
			h.all[name] = &history{host: values}
		}
	}
	return err
}

// CopyFrom replaces the histories by copies of another layer's.
func (h *Histories) CopyFrom(other *Histories) error {
	all, err := other.Read()
	if err != nil {
		return err
	}
	return h.Replace(all)
}
