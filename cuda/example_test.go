package cuda_test

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/cuda"
)

// A program that needs a GPU opens one, or passes on the one line that says why it cannot.
func ExampleOpen() {
	device, err := cuda.Open(0)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer device.Close()
	fmt.Println(device.Name(), "is an", device.Model())
}

// Each library is either usable, or comes with its problem and the mend.
func ExampleProbe() {
	report := cuda.Probe()
	for _, library := range []cuda.Library{report.Driver, report.NVRTC, report.CuBLASLt} {
		fmt.Println(library.Version != "" || library.Problem != "")
	}
	// Output:
	// true
	// true
	// true
}
