package cuda

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/octocoral-ml/octocoral/cuda/internal/plan"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/testing/kerneltest"
)

// A chain that is planned in turn gives the same results, so only this test sees one that has stopped being fused.
func TestEpiloguesAreFusedWhereTheyCanBe(t *testing.T) {
	for name, fused := range map[string]bool{
		"gelu": true, "gelu-grad": true, "gelu-grad and gelu": true, "gate": true, "gate-grad": true, "rotation": true, "loss": true,
		"panels swapped": false, "halves swapped": false, "current": false,
	} {
		for _, arch := range []int{89, 90} {
			chains := chainsOf(arch, name+"/256x")
			usesCuBLASLt := slices.ContainsFunc(planKernels(t, arch, chains).Steps, func(s plan.Step) bool { return s.Product != nil })
			assert.Equal(t, fused && arch == 90, !usesCuBLASLt, "%s on sm_%d", name, arch)
		}
	}
}

func TestAttentionCastsItsResultWhereItCan(t *testing.T) {
	for _, c := range kerneltest.Cases(infoOf(90)) {
		if !strings.HasPrefix(c.Name, "Chain/attention/") {
			continue
		}
		for _, chain := range chainsOf(90, strings.TrimPrefix(c.Name, "Chain/")) {
			a, forward := backend.Unchained(chain)[0].(*backend.Attention)
			if !forward {
				a = &backend.Unchained(chain)[0].(*backend.AttentionBackward).Forward
			}
			shape := a.Shape()
			fits := shape.Queries%64 == 0 && shape.Width%64 == 0 && (forward || shape.Group == 1)
			assert.Equal(t, []bool{true, !fits}, []bool{castsApart(t, 89, chain), castsApart(t, 90, chain)}, c.Name)
		}
	}
}

func TestAnEpilogueMakesASecondCast(t *testing.T) {
	assert.False(t, castsApart(t, 90, chainsOf(90, "gelu-grad and gelu/256x")...))
}

// chainsOf returns those of the first case that has a prefix.
func chainsOf(arch int, prefix string) []backend.Kernel {
	cases := kerneltest.Cases(infoOf(arch))
	first := slices.IndexFunc(cases, func(c kerneltest.Case) bool { return strings.HasPrefix(c.Name, "Chain/"+prefix) })
	return slices.DeleteFunc(cases[first].Kernels(), func(k backend.Kernel) bool { return len(backend.Unchained(k)) == 1 })
}

func castsApart(t *testing.T, arch int, chains ...backend.Kernel) bool {
	return slices.ContainsFunc(planKernels(t, arch, chains).Modules(), func(m plan.Module) bool { return m.File == "quantizers/cast.cu" })
}
