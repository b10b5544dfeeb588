// Gpt trains GPT-2, Llama and Qwen in BF16, FP8 and FP4, on a GPU or a CPU, and compares the losses.
//
//	go run ./examples/gpt compare
//
// docs/gpt.md is its manual.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/alecthomas/kong"

	"github.com/octocoral-ml/octocoral/dist"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/command"
	"github.com/octocoral-ml/octocoral/examples/internal/cli"
	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/recipe"
)

type flags struct {
	Compare command.Compare `cmd:"" help:"Train several recipes from the same weights on the same batches, and plot their losses."`
	Report  command.Report  `cmd:"" help:"Make a comparison's tables, plots and page again, against any baseline."`
	Train   command.Train   `cmd:"" help:"Train one recipe, and save the model."`
	Eval    command.Eval    `cmd:"" help:"Measure a model's mean loss over all of a text."`
	Sample  command.Sample  `cmd:"" help:"Continue a prompt, or answer it."`
	Export  command.Export  `cmd:"" help:"Write a model in BF16, FP8 or NVFP4, for transformers and vLLM."`
	Bench   command.Bench   `cmd:"" help:"Time training steps on random tokens, and account for their memory."`
	Doctor  command.Doctor  `cmd:"" help:"Show the devices and libraries found, and which recipes run natively."`

	JSON bool `help:"Print the result as one JSON object."`
}

// The exit statuses, beside 0.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130
)

func main() { os.Exit(run(cli.UntilSignal(), os.Args[1:], os.Stdout, os.Stderr)) }

// run returns the exit status.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	console := &command.Console{Out: stdout, Err: stderr, Started: time.Now()}
	for _, arg := range args {
		// The parser would replace the stray bytes, and so name another file.
		if !utf8.ValidString(arg) {
			fmt.Fprintf(stderr, "gpt: %q is not UTF-8: set the terminal to UTF-8, or rename the file\n", arg)
			return exitUsage
		}
	}
	var f flags
	helped := false
	parser := kong.Must(&f, append(cli.StrictValues(),
		kong.Name("gpt"), kong.Description("Train GPT-2, Llama and Qwen in BF16, FP8 and FP4. Start with: gpt compare"),
		kong.Vars{"recipes": strings.Join(recipe.Names(), ", "), "sizes": strings.Join(model.Sizes(), ", ")},
		kong.Writers(stdout, stderr), kong.Exit(func(int) { helped = true }), kong.WithHyphenPrefixedParameters(true),
		kong.BindTo(ctx, (*context.Context)(nil)), kong.Bind(console))...)
	chosen, err := parser.Parse(args)
	if helped {
		return 0
	}
	if err != nil {
		fmt.Fprintf(stderr, "gpt: %v: see gpt --help\n", err)
		return exitUsage
	}
	console.JSON = f.JSON
	if err = chosen.Run(); err == nil {
		return 0
	}
	message := strings.ReplaceAll(err.Error(), "\n", "; ")
	launch, _ := dist.Launched()
	if launch.Rank > 0 {
		message = fmt.Sprintf("rank %d: %s", launch.Rank, message)
	}
	if !errors.Is(err, dist.ErrPeer) {
		fmt.Fprintln(stderr, "gpt:", message)
	} else if launch.Launcher == "mpirun" {
		outliveReporter(ctx)
	}
	if errors.Is(err, command.ErrInterrupted) {
		return exitInterrupted
	}
	return exitFailure
}

// outliveReporter lets the rank that reports an error exit first. After the first
// failing exit, mpirun leaves the others stuck in MPI_Finalize, and then kills them.
func outliveReporter(ctx context.Context) {
	const patience = 10 * time.Second
	select {
	case <-ctx.Done(): // mpirun is ending the job
	case <-time.After(patience):
	}
}
