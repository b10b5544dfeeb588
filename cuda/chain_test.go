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
		"gelu": true, "gelu-grad": true, "gate": true, "gate-grad": true, "rotation": true, "loss": true,
		"panels swapped": false, "halves swapped": false, "current": false,
	} {
		for _, arch := range []int{89, 90} {
			cases := slices.DeleteFunc(kerneltest.Cases(infoOf(arch)), func(c kerneltest.Case) bool {
				return !strings.HasPrefix(c.Name, "Chain/"+name+"/256x")
			})
			chains := slices.DeleteFunc(cases[0].Kernels(), func(k backend.Kernel) bool { return len(backend.Unchained(k)) == 1 })
			usesCuBLASLt := slices.ContainsFunc(planKernels(t, arch, chains).Steps, func(s plan.Step) bool { return s.Product != nil })
			assert.Equal(t, fused && arch == 90, !usesCuBLASLt, "%s on sm_%d", name, arch)
		}
	}
}
