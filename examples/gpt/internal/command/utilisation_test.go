package command

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/octocoral-ml/octocoral/model"
)

func TestUtilisationIsUnknownForAnUnknownDevice(t *testing.T) {
	// GPT-2 small takes 0.80 GFLOP a token.
	small := model.Config{Layers: 12, Width: 768, Heads: 12, Hidden: 3072, Context: 1024, Vocabulary: 50304}
	assert.Equal(t, "49% of the peak BF16 rate", describeUtilisation(utilisation(small, 1024, 600_000, "NVIDIA H200")))
	assert.Equal(t, "unknown", describeUtilisation(utilisation(small, 1024, 600_000, "NVIDIA Z9000")))
}
