// Quantize shows what FP8 and FP4 would do to the matrices in a safetensors
// file, and can write them out rounded.
//
//	go run ./examples/quantize model.safetensors
//	go run ./examples/quantize model.safetensors --scheme nvfp4 --out rounded.safetensors
package main

import (
	"context"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/octocoral-ml/octocoral/examples/quantize/internal/survey"
	"github.com/octocoral-ml/octocoral/recipe"
)

func main() {
	var flags struct {
		File   string   `arg:"" help:"A safetensors file."`
		Scheme []string `placeholder:"NAME" help:"Schemes to try (default: all): ${schemes}."`
		Out    string   `placeholder:"FILE" help:"Write the file again, with each matrix quantized by one --scheme and dequantized to F32."`
		Skip   []string `placeholder:"PATTERN" help:"Leave alone the tensors whose names match, such as 'wte.*'."`
		Device string   `default:"auto" help:"auto, cpu, cuda or cuda:N."`
		JSON   bool     `help:"Print one JSON object instead of a table."`
	}
	command := kong.Parse(&flags,
		kong.Name("quantize"),
		kong.Description("Measure what FP8 and FP4 do to each F32, F16 or BF16 matrix in a file. Blocks run along the last axis."),
		kong.Vars{"schemes": strings.Join(recipe.Schemes(), ", ")},
	)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	report, err := survey.Run(ctx, survey.Options{
		File: flags.File, Schemes: flags.Scheme, Out: flags.Out, Skip: flags.Skip, Device: flags.Device,
	})
	stop()
	command.FatalIfErrorf(err)
	if flags.JSON {
		command.FatalIfErrorf(report.WriteJSON(os.Stdout))
	} else {
		command.FatalIfErrorf(report.WriteTable(os.Stdout))
	}
}
