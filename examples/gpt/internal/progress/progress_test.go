package progress

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/octocoral-ml/octocoral/study"
)

func TestALogGetsTenLines(t *testing.T) {
	var out strings.Builder
	bar := New(&out, "fp8", 1800)
	for step := range 1800 {
		bar.Step(study.Metrics{Step: step + 1})
	}
	assert.Equal(t, 10, strings.Count(out.String(), "\n"))
	assert.NotContains(t, out.String(), "\r")
}
