package cuda

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

func TestSumsWaitUntilTheirPlaceIsNamed(t *testing.T) {
	const cols, gradientBytes = 1024, 4 * 1024
	at := func(address uintptr, format quant.Format, rows int) backend.Tensor {
		t := backend.NewTensor(format, rows, cols)
		t.Buffer.Address = address
		return t
	}
	sum := func(rows int, gradient uintptr) backend.Kernel {
		return &backend.Cast{Source: backend.Read(at(1<<32, quant.BF16, rows)), ColumnSums: backend.Gradient{Tensor: at(gradient*gradientBytes, quant.FP32, 1)}}
	}
	overwrite := &backend.Cast{Source: backend.Read(at(1<<32, quant.BF16, 2)), Dense: at(2*gradientBytes, quant.FP32, 2)}
	for name, c := range map[string]struct {
		kernels []backend.Kernel
		want    string
	}{
		"apart":            {[]backend.Kernel{sum(8, 1), sum(8, 4), overwrite}, "[cast cast map column_sums]"},
		"twice":            {[]backend.Kernel{sum(8, 1), sum(8, 1)}, "[cast column_sums cast column_sums]"},
		"a new owner":      {[]backend.Kernel{sum(8, 3), overwrite}, "[cast column_sums map]"},
		"40 MiB of shares": {[]backend.Kernel{sum(10<<17, 1), sum(10<<17, 2)}, "[cast column_sums cast column_sums]"},
	} {
		var entries []string
		for _, s := range planKernels(t, 90, c.kernels).Steps {
			entries = append(entries, s.Launch.Entry)
		}
		assert.Equal(t, c.want, fmt.Sprint(entries), name)
	}
}
