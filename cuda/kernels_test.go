package cuda

import (
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/cuda/internal/kernels"
	"github.com/octocoral-ml/octocoral/cuda/internal/plan"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/testing/gputest/gate"
	"github.com/octocoral-ml/octocoral/internal/testing/kerneltest"
	"github.com/octocoral-ml/octocoral/quant"
)

func TestKernels(t *testing.T) { kerneltest.Run(t, gpuEngine(t)) }

func BenchmarkKernels(b *testing.B) {
	kerneltest.Benchmark(b, gpuEngine(b), kerneltest.Model{Batch: 32, Context: 1024, Width: 768, Heads: 12, Vocabulary: 50304})
}

var architectures = []int{80, 89, 90}

func suitePlan(t *testing.T, arch int) *plan.Schedule {
	t.Helper()
	return planKernels(t, arch, kerneltest.Kernels(infoOf(arch)))
}

var entryPoint = regexp.MustCompile(`(?s)__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s+|PRODUCT_KERNEL\s+)?(\w+)\s*\(`)

func TestSuiteLaunchesEveryEntryPoint(t *testing.T) {
	files, entries := map[string]bool{}, map[string]bool{}
	for _, arch := range architectures {
		for _, s := range suitePlan(t, arch).Steps {
			if s.Launch != nil {
				files[s.Launch.Module.File], entries[s.Launch.Entry] = true, true
			}
		}
	}
	names, err := fs.Glob(kernels.Sources, "*/*")
	require.NoError(t, err)
	for _, name := range names {
		assert.True(t, files[name] || strings.HasSuffix(name, ".cuh"), "no case launches anything in %s", name)
		source, err := kernels.Sources.ReadFile(name)
		require.NoError(t, err)
		found := entryPoint.FindAllStringSubmatch(string(source), -1)
		assert.Len(t, found, strings.Count(string(source), "__global__"), "entry points recognised in %s", name)
		for _, match := range found {
			assert.True(t, entries[match[1]], "no case launches %s of %s", match[1], name)
		}
	}
}

// The sanitizers run only the short cases, and a module without bounds tests needs them most.
func TestShortCasesLaunchEveryEntryPoint(t *testing.T) {
	short := map[string]bool{}
	for _, c := range kerneltest.Cases(infoOf(90)) {
		for _, s := range planKernels(t, 90, c.Kernels()).Steps {
			if l := s.Launch; l != nil {
				name := fmt.Sprintf("%s with INSIDE=%t", l.Entry, strings.Contains(l.Module.Defines, "INSIDE=true"))
				short[name] = short[name] || c.Short
			}
		}
	}
	for name, launched := range short {
		assert.True(t, launched, "no short case launches %s", name)
	}
}

func TestEveryKernelCompiles(t *testing.T) {
	if !gate.Required(gate.NVRTC) {
		t.Skipf("it takes minutes; set %s=1", gate.NVRTC)
	}
	for _, arch := range architectures {
		t.Run(fmt.Sprint("sm_", arch), func(t *testing.T) {
			p := suitePlan(t, arch)
			all, chosen := len(p.Modules()), coveringModules(p)
			p.Steps = slices.DeleteFunc(p.Steps, func(s plan.Step) bool { return s.Launch == nil || !chosen[s.Launch.Module] })
			t.Logf("compiling %d of %d modules", len(chosen), all)
			compileSchedule(t, arch, p)
		})
	}
}

// coveringModules picks, greedily, modules among which every file has each of its
// entry points and each value of each of its defines.
func coveringModules(p *plan.Schedule) map[plan.Module]bool {
	features := map[plan.Module][]string{}
	for _, s := range p.Steps {
		if l := s.Launch; l != nil {
			m := l.Module
			for _, feature := range append(strings.Split(m.Defines, "\n"), l.Entry) {
				if feature = m.File + " " + feature; !slices.Contains(features[m], feature) {
					features[m] = append(features[m], feature)
				}
			}
		}
	}
	modules, chosen := p.Modules(), map[plan.Module]bool{}
	for {
		best := slices.MaxFunc(modules, func(a, b plan.Module) int { return len(features[a]) - len(features[b]) })
		covered := slices.Clone(features[best])
		if len(covered) == 0 {
			return chosen
		}
		chosen[best] = true
		for m := range features {
			features[m] = slices.DeleteFunc(features[m], func(feature string) bool { return slices.Contains(covered, feature) })
		}
	}
}

// The shared suite's matrices are too small for their scales to go by way of scratch.
func TestLargeBlockwiseCast(t *testing.T) {
	const rows, cols = 8200, 4104
	spec := quant.Spec{Format: quant.E4M3, Scale: quant.ScalePowerOfTwo, Block: quant.Block{Rows: 1, Cols: 128}}
	kerneltest.RunCases(t, gpuEngine(t), []kerneltest.Case{{Name: "Cast/1x128", Short: true, Build: func(s *kerneltest.Setup) {
		s.Run(&backend.Cast{
			Source: backend.Read(s.Input("X", quant.BF16, rows, cols, kerneltest.Varied(1))),
			Rows:   s.Target("Rows", spec, rows, cols), Cols: s.Target("Cols", spec, cols, rows),
		})
	}}})
}
