package model_test

import (
	"context"
	"fmt"
	"os"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/recipe"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A model is loaded, tuned in FP8, packed, and run from its export. A folder, or a name such
// as "HuggingFaceTB/SmolLM2-135M-Instruct", can take the place of the size.
func Example() {
	ctx := context.Background()
	m := must(model.Load(ctx, "llama-tiny", model.BuildOptions{Recipe: must(recipe.Named("fp8"))}))
	tokens := must(m.Tokenizer())

	solver := must(optim.NewAdamW(optim.AdamWOptions{Rate: 1e-3}))
	defer solver.Close()
	machine := must(m.NewMachine(model.MachineOptions{Context: 32, VMOptions: autograd.VMOptions{Solver: solver}}))
	defer machine.Close()
	for range 30 {
		must(machine.Run(model.Row{IDs: tokens.Encode("A polyp has eight arms.")}))
	}

	folder := must(os.MkdirTemp("", "polyp"))
	defer os.RemoveAll(folder)
	must(0, m.Save(folder, model.SaveOptions{Format: model.FP8}))
	packed := must(must(model.Find(ctx, folder, model.FindOptions{})).NewGenerator(model.BuildOptions{}))
	defer packed.Close()
	fmt.Println(tokens.Decode(must(packed.Generate(ctx, tokens.Encode("A polyp has "), model.GenerateOptions{Tokens: 11}))))
	// Output: eight arms.
}
