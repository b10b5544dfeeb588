package recipe_test

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/recipe"
)

func ExampleNamed() {
	r, err := recipe.Named("fp8-blockwise")
	if err != nil {
		panic(err)
	}
	fmt.Println("input: ", r.Forward.A.Spec.Format, r.Forward.A.Spec.Block)
	fmt.Println("weight:", r.Forward.B.Spec.Format, r.Forward.B.Spec.Block)
	// Output:
	// input:  E4M3 {1 128}
	// weight: E4M3 {128 128}
}

func ExampleParse() {
	// FP4, with the first block in FP8, and the last tenth of the run in BF16.
	plan, err := recipe.Parse("fp4:k=2:layer.h.0.*=fp8:bf16-from=0.9")
	if err != nil {
		panic(err)
	}
	const steps = 1000
	for _, step := range append([]int{0}, plan.Switches(steps)...) {
		for _, layer := range []string{"h.0.mlp.c_fc", "h.1.mlp.c_fc"} {
			fmt.Println(step, layer, plan.For(layer, step, steps).Forward.B.Spec.Format)
		}
	}

	_, err = recipe.Parse("fp8:format=e5m2")
	fmt.Println(err)
	// Output:
	// 0 h.0.mlp.c_fc E4M3
	// 0 h.1.mlp.c_fc E2M1
	// 900 h.0.mlp.c_fc BF16
	// 900 h.1.mlp.c_fc BF16
	// recipe "fp8:format=e5m2": forward product: E5M2 by E5M2 is not supported by FP8 tensor cores: make one operand E4M3
}
