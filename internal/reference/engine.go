package reference

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/hostmem"
)

// Engine keeps tensors in host memory. Its MatMul takes any packed operands, so
// with a GPU's Capabilities it runs the very kernels that the GPU would be given.
type Engine struct {
	Capabilities backend.Info
}

// Info returns the capabilities that the engine was given.
func (e Engine) Info() backend.Info { return e.Capabilities }

// Alloc places b on the Go heap.
func (e Engine) Alloc(b *backend.Buffer) error {
	if err := e.CheckMemory(int64(b.Size)); err != nil {
		return err
	}
	b.Host = backend.Bytes(make([]uint64, (b.Size+7)/8))[:b.Size]
	hostmem.PreferHugePages(b.Host)
	return nil
}

// CheckMemory asks the host.
func (Engine) CheckMemory(bytes int64) error { return hostmem.Check(bytes) }

// Free leaves b to the garbage collector.
func (Engine) Free(b *backend.Buffer) { b.Host = nil }

// Write copies src into dst.
func (Engine) Write(dst backend.Tensor, src []byte) error {
	copy(backend.Elements[byte](dst), src)
	return nil
}

// Read copies src into dst.
func (Engine) Read(dst []byte, src backend.Tensor) error {
	copy(dst, backend.Elements[byte](src))
	return nil
}

// Workspace is zero: the kernels keep nothing between runs.
func (Engine) Workspace() int64 { return 0 }

// Close does nothing.
func (Engine) Close() error { return nil }

// Compile returns a program that calls Run on each kernel.
func (Engine) Compile(kernels []backend.Kernel, options backend.Options) (backend.Program, error) {
	return program{kernels, &backend.Elements[backend.Control](options.Control)[0]}, nil
}

type program struct {
	kernels []backend.Kernel
	control *backend.Control
}

func (p program) Run() error {
	for _, k := range p.kernels {
		Run(k, p.control)
	}
	return nil
}

func (program) Close() {}

// Run computes one kernel whose tensors are in host memory.
func Run(kernel backend.Kernel, control *backend.Control) {
	switch k := kernel.(type) {
	case *backend.Cast:
		cast(k, control)
	case *backend.Scatter:
		scatter(k, control)
	case *backend.Reduce:
		reduce(k, control)
	case *backend.Widen:
		widen(k)
	case *backend.AddFP8:
		addFP8(k, control)
	case *backend.UpdateHistories:
		updateHistories(k, control)
	case *backend.Measure:
		measure(k, control)
	case *backend.MatMul:
		matMul(k)
	case *backend.Chain:
		for _, part := range backend.Unchained(k) {
			Run(part, control)
		}
	case *backend.BatchedMatMul:
		batchedMatMul(k)
	case *backend.NormBackward:
		normBackward(k)
	case *backend.Attention:
		attention(k)
	case *backend.AttentionBackward:
		attentionBackward(k)
	case *backend.CachedAttention:
		cachedAttention(k)
	case *backend.Embed:
		embed(k)
	case *backend.EmbedBackward:
		embedBackward(k)
	case *backend.CrossEntropy:
		crossEntropy(k)
	case *backend.Largest:
		largest(k, control)
	case *backend.Estimate:
		estimate(k)
	case *backend.GradNorm:
		gradNorm(k, control)
	case *backend.AdamW:
		adamW(k, control)
	case *backend.Momentum:
		momentum(k, control)
	case *backend.Muon:
		muon(k, control)
	case *backend.Exchange:
		_ = k.Link.Exchange(k.Op, k.Root, k.Spans(), 0) // Link.Guard reports a failure
	case *backend.Aside:
		Run(k.Kernel, control)
	case *backend.Join:
	case *backend.Recode:
		recode(k)
	case *backend.SumShards:
		sumShards(k)
	default:
		panic(fmt.Sprintf("reference: no definition of %T", kernel))
	}
}
