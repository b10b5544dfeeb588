// Embed trains an ordinary Gorgonia classifier: as it is and with Octocoral's layers
// swapped in, on the stock TapeMachine and under ours. Read internal/classifier/models.go first.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strconv"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/examples/embed/internal/classifier"
)

func main() {
	device := flag.String("device", "auto", "auto, cpu, cuda or cuda:N")
	steps := 60
	flag.Func("steps", "training steps for each model (default 60)", func(text string) (err error) {
		steps, err = strconv.Atoi(text) // flag.Int would read 010 as eight
		return err
	})
	flag.Parse()
	if err := run(*device, steps); err != nil {
		fmt.Fprintln(os.Stderr, "embed:", err)
		os.Exit(1)
	}
}

func run(deviceName string, steps int) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: see --help", flag.Arg(0))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	device, err := autograd.Open(deviceName)
	if err != nil {
		return err
	}
	_, err = classifier.Compare(ctx, os.Stdout, device, steps)
	return errors.Join(err, device.Close())
}
