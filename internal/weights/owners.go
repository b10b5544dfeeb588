package weights

import (
	"runtime"
	"sync"
	"weak"

	"gorgonia.org/gorgonia"
)

// Lasting is what a parameter keeps, beside its weight, from one stay on a device
// to the next. Solvers reach it through a Link.
type Lasting struct {
	Histories Histories
	// Draw is the Control.Draw of the weight's latest update, which also cast it.
	Draw uint32
	// Resident returns the parameter on its device, or nil while it is on the host.
	Resident func() (*Resident, error)
}

// owners maps weak.Pointer[gorgonia.Node] to a parameter: a node has no field for it.
var owners sync.Map

// SetOwner records, for as long as node lives, that it stands for a parameter.
func SetOwner(node *gorgonia.Node, param gorgonia.ValueGrad) {
	key := weak.Make(node)
	owners.Store(key, param)
	runtime.AddCleanup(node, func(key weak.Pointer[gorgonia.Node]) { owners.Delete(key) }, key)
}

// OwnerOf returns the parameter that node stands for, or nil.
func OwnerOf(node *gorgonia.Node) gorgonia.ValueGrad {
	owner, _ := owners.Load(weak.Make(node))
	param, _ := owner.(gorgonia.ValueGrad)
	return param
}
