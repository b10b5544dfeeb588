package cpu

import (
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/reference"
)

// engine keeps tensors on the Go heap, as the reference does.
type engine struct {
	reference.Engine
	threads   int
	workspace atomic.Int64
	// running counts the programs under way, which share the threads.
	running atomic.Int32
}

// New opens the CPU, with as many threads as GOMAXPROCS allows now.
func New() backend.Engine { return newEngine(runtime.GOMAXPROCS(0)) }

func newEngine(threads int) *engine {
	cores := "cores"
	if threads == 1 {
		cores = "core"
	}
	info := backend.Info{Name: "cpu", Model: fmt.Sprintf("%d %s %s, %s", threads, runtime.GOARCH, cores, simd.Name()), BF16Instructions: simd.MultipliesBF16()}
	return &engine{Engine: reference.Engine{Capabilities: info}, threads: threads}
}

// Workspace returns the scratch memory of the open programs.
func (e *engine) Workspace() int64 { return e.workspace.Load() }

// Compile plans the kernels. Capture makes no difference.
func (e *engine) Compile(kernels []backend.Kernel, options backend.Options) (backend.Program, error) {
	p := &program{engine: e, controlTensor: options.Control}
	for _, kernel := range kernels {
		for _, part := range backend.Unchained(kernel) {
			p.scratch.restart()
			if err := p.plan(part); err != nil {
				return nil, fmt.Errorf("cpu: %w", err)
			}
		}
	}
	if err := p.allocate(); err != nil {
		return nil, fmt.Errorf("cpu: the kernels' workspace: %w; use a smaller batch or model", err)
	}
	return p, nil
}

func (p *program) plan(kernel backend.Kernel) error {
	switch k := kernel.(type) {
	case *backend.Cast:
		p.cast(k, true)
	case *backend.Scatter:
		p.scatter(k)
	case *backend.Reduce:
		p.reduce(k)
	case *backend.BatchedMatMul:
		p.batchedMatMul(k)
	case *backend.Widen:
		p.widen(k)
	case *backend.AddFP8:
		p.addFP8(k)
	case *backend.UpdateHistories, *backend.Exchange:
		p.serial(func() { reference.Run(k, p.control()) })
	case *backend.Measure:
		p.measure(k)
	case *backend.MatMul:
		return p.matMul(k)
	case *backend.NormBackward:
		p.normBackward(k)
	case *backend.Attention:
		p.attention(k)
	case *backend.AttentionBackward:
		p.attentionBackward(k)
	case *backend.CachedAttention:
		p.cachedAttention(k)
	case *backend.Embed:
		p.embed(k)
	case *backend.EmbedBackward:
		p.embedBackward(k)
	case *backend.CrossEntropy:
		p.crossEntropy(k)
	case *backend.Largest:
		p.largest(k)
	case *backend.Estimate:
		p.estimate(k)
	case *backend.GradNorm:
		p.gradNorm(k)
	case *backend.AdamW:
		p.adamW(k)
	case *backend.Momentum:
		p.momentum(k)
	case *backend.Muon:
		p.muon(k)
	case *backend.Aside: // every core is at work already
		return p.plan(k.Kernel)
	case *backend.Join:
	case *backend.Recode:
		p.recode(k)
	case *backend.SumShards:
		p.sumShards(k)
	default:
		return fmt.Errorf("there is no kernel for %T", kernel)
	}
	return nil
}
