package graph

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/internal/lower"
)

func TestGorgoniasPrivateFields(t *testing.T) {
	g := gorgonia.NewGraph()
	declare := func(name string) *gorgonia.Node {
		return gorgonia.NewVector(g, gorgonia.Float32, gorgonia.WithShape(2), gorgonia.WithName(name))
	}
	x, named := declare(""), declare("named")
	declare("")
	assert.Equal(t, gorgonia.Nodes{x, named, x}, declarations(g))
	assert.Equal(t, []bool{true, false}, []bool{isUnnamed(x), isUnnamed(named)})

	expectNode(g)
	assert.Equal(t, 2, places(g)[2])
	assert.False(t, g.Has(2), "a node that is only expected")
	y, err := Apply(&Application{Name: "copy", Op: lower.Map{Formula: expr.In(0)}}, named)
	require.NoError(t, err)
	assert.Same(t, y, g.Node(y.ID()))
	assert.Equal(t, map[int64]int{0: 0, 1: 1, 2: 2}, places(g))
	assert.Equal(t, gorgonia.Nodes{named}, Children(y))

	var into gorgonia.Value
	assert.Same(t, &into, destination(gorgonia.Read(x, &into)))
	Bind(y, gorgonia.NewF32(3))
	assert.Equal(t, float32(3), y.Value().Data())

	loss := gorgonia.Must(gorgonia.Sum(x))
	grads, err := gorgonia.Grad(loss, x)
	require.NoError(t, err)
	assert.Equal(t, []bool{true, false}, []bool{isGradient(grads[0]), isGradient(loss)})
}
