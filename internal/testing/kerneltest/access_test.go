package kerneltest

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/reference"
)

// Every pass trusts these declarations.
func TestKernelsDeclareEveryTensor(t *testing.T) {
	for _, k := range Kernels(backend.Info{FP8: true, ScaledFP8: true}) {
		var declared, found []backend.Tensor
		backend.Visit(k, func(tensor backend.Tensor, _ backend.Access) { declared = append(declared, tensor) })
		Walk(k, func(tensor *backend.Tensor) { found = append(found, *tensor) })
		require.Len(t, declared, len(found), "%T", k)
		for _, tensor := range found {
			require.True(t, slices.Contains(declared, tensor), "%T", k)
		}
	}
}

func TestKernelsChangeOnlyWhatTheyDeclare(t *testing.T) {
	for _, c := range Cases(backend.Info{}) {
		if !c.Short {
			continue
		}
		s := c.declare()
		for _, tensor := range s.tensors {
			require.NoError(t, reference.Engine{}.Alloc(tensor.Buffer))
		}
		for _, stage := range s.stages {
			for _, prepare := range stage.prepare {
				prepare()
			}
			for _, k := range stage.kernels {
				before := map[*backend.Buffer][]byte{}
				Walk(k, func(tensor *backend.Tensor) { before[tensor.Buffer] = slices.Clone(tensor.Buffer.Host) })
				backend.Visit(k, func(tensor backend.Tensor, access backend.Access) {
					if access&backend.Writes != 0 {
						delete(before, tensor.Buffer)
					}
				})
				reference.Run(k, s.hostControl())
				for buffer, held := range before {
					require.True(t, bytes.Equal(held, buffer.Host), "%s: %T", c.Name, k)
				}
			}
		}
	}
}
