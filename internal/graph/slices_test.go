package graph

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

func TestMergedSlicesAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		side, width, taken int
		merged             bool
	}{
		"the gates of an LSTM of 128":     {512, 128, 4, true},
		"the gates of an LSTM of 64":      {256, 64, 4, false},
		"Q, K and V of 384":               {1152, 384, 3, true},
		"Q and K alone":                   {1152, 384, 2, false},
		"Q, K and V of 768":               {2304, 768, 3, true},
		"Q, K and V of 96":                {288, 96, 3, false},
		"each step of a long sequence":    {300, 1, 300, true},
		"each step of a shorter sequence": {256, 1, 256, false},
		"the first token":                 {512, 1, 1, false},
	} {
		x := gorgonia.NewMatrix(gorgonia.NewGraph(), tensor.Float32, gorgonia.WithShape(2, c.side), gorgonia.WithName("x"))
		var parts gorgonia.Nodes
		for i := range c.taken {
			part := gorgonia.Must(gorgonia.Slice(x, nil, gorgonia.S(i*c.width, (i+1)*c.width)))
			gorgonia.Must(gorgonia.Add(part, gorgonia.NewConstant(float32(i))))
			parts = append(parts, part)
		}
		assert.Equal(t, c.merged, len(parts.Set()) < c.taken, "%s: what Gorgonia did", name)
		var err error
		for _, part := range parts {
			_, refusal := ruleOf(part)
			err = cmp.Or(err, refusal)
		}
		assert.Equal(t, c.merged, err != nil, "%s: %v", name, err)
	}
}
