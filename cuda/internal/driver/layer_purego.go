//go:build !cu

package driver

// Layer names what serves the driver's calls in this build.
const Layer = "purego"

// useLayer keeps the calls as they were bound.
func (*Driver) useLayer() {}
