// Embed trains an ordinary Gorgonia classifier: as it is and with Octocoral's layers
// swapped in, on the stock TapeMachine and under ours. Then it compares recipes on it.
// Read internal/classifier/models.go first, and then study.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/examples/embed/internal/classifier"
	"github.com/octocoral-ml/octocoral/study"
)

func main() {
	options := study.Options{Steps: 60, Seed: 1, Seeds: 3, About: study.About{Command: append([]string{"embed"}, os.Args[1:]...)}}
	count := func(name string, n *int, usage string) {
		flag.Func(name, fmt.Sprintf("%s (default %d)", usage, *n), func(text string) (err error) {
			*n, err = strconv.Atoi(text) // flag.Int would read 010 as eight
			return err
		})
	}
	count("steps", &options.Steps, "training steps for each model")
	count("seeds", &options.Seeds, "seeds for each recipe")
	flag.StringVar(&options.Device, "device", "auto", "auto, cpu, cuda or cuda:N")
	flag.StringVar(&options.Folder, "out", "", "a folder for the study's report, which a later run adds to")
	recipes := flag.String("recipes", "bf16,fp8,fp4", "the recipes to compare, between commas")
	flag.Parse()
	options.Recipes, options.Resume = strings.Split(*recipes, ","), options.Folder != ""
	if err := run(options); err != nil {
		fmt.Fprintln(os.Stderr, "embed:", err)
		os.Exit(1)
	}
}

func run(options study.Options) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: see --help", flag.Arg(0))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	device, err := autograd.Open(options.Device)
	if err != nil {
		return err
	}
	_, err = classifier.Compare(ctx, os.Stdout, device, options.Steps)
	if err = errors.Join(err, device.Close()); err != nil {
		return err
	}
	report, err := classifier.Study(ctx, options)
	if report != nil {
		fmt.Printf("\n%s\n\n%s", report.Title, report)
	}
	return err
}
