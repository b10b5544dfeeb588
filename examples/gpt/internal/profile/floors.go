package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/roofline"
)

// ceilings are a card's best measured rates. The defaults are an H200's.
type ceilings struct {
	Bandwidth float64 `default:"4250" help:"GB/s of a large copy, counting both directions."`
	BF16      float64 `name:"bf16" default:"790" help:"TFLOP/s of a large BF16 product."`
	FP8       float64 `name:"fp8" default:"1547" help:"TFLOP/s of a large FP8 product."`
}

// floor is the larger of the times that a kernel's arithmetic and its bytes need.
func (c ceilings) floor(kernel backend.Kernel) time.Duration {
	rate := c.BF16
	if k, ok := backend.Unchained(kernel)[0].(*backend.MatMul); ok && k.A.Codes.Format.Bits() == 8 {
		rate = c.FP8
	}
	return time.Duration(max(roofline.Operations(kernel)/rate/1000, float64(roofline.Bytes(kernel))/c.Bandwidth))
}

// describe gives kernels that do the same work the same name.
func describe(kernel backend.Kernel) string {
	name := strings.TrimPrefix(fmt.Sprintf("%T", kernel), "*backend.")
	mark := func(present bool, text string) {
		if present {
			name += " " + text
		}
	}
	switch k := kernel.(type) {
	case *backend.Chain:
		name = describe(k.First)
		for _, f := range k.Then {
			name += ", then " + describe(f.Kernel)
		}
	case *backend.MatMul:
		_, inner := k.A.Shape()
		name += fmt.Sprintf(" %v %dx%dx%d", k.A.Codes.Format, k.Out.Rows, k.Out.Cols, inner)
		mark(k.Bias.Present(), "+bias")
		mark(k.Addend.Present(), "+addend")
	case *backend.Cast:
		name += fmt.Sprintf(" %.24s %dx%d", k.Source.Expr.Steps(), k.Source.Rows, k.Source.Cols)
		mark(k.Source.Norm.Present(), "norm")
		mark(k.Dense.Present(), k.Dense.Format.String())
		mark(k.Rows.Present(), k.Rows.Spec.Format.String())
		mark(k.Cols.Present(), k.Cols.Spec.Format.String()+"ᵀ")
		mark(k.ColumnSums.Present(), "sums")
	case *backend.Widen:
		name += fmt.Sprintf(" %v %dx%d", k.In.Spec.Format, k.Out.Rows, k.Out.Cols)
	}
	return name
}

type line struct {
	name        string
	calls       int
	time, floor time.Duration
}

func (l *line) add(took, floor time.Duration) {
	l.calls++
	l.time += took
	l.floor += floor
}

func (c ceilings) writeTable(out io.Writer, kernels []backend.Kernel, times []time.Duration, most int) error {
	byName, total := map[string]*line{}, &line{name: "all"}
	for i, k := range kernels {
		name := describe(k)
		byName[name] = cmp.Or(byName[name], &line{name: name})
		byName[name].add(times[i], c.floor(k))
		total.add(times[i], c.floor(k))
	}
	lines := slices.SortedFunc(maps.Values(byName), func(a, b *line) int { return cmp.Compare(b.time, a.time) })
	table := tabwriter.NewWriter(out, 0, 0, 1, ' ', 0)
	fmt.Fprintln(table, "kernel\tcalls\tµs each\tms\tfloor ms\tof floor")
	for _, l := range append(lines[:min(most, len(lines))], total) {
		ms := func(d time.Duration) float64 { return d.Seconds() * 1000 }
		fmt.Fprintf(table, "%s\t%d\t%.1f\t%.3f\t%.3f\t%.0f%%\n",
			l.name, l.calls, 1000*ms(l.time)/float64(l.calls), ms(l.time), ms(l.floor), 100*ms(l.floor)/ms(l.time))
	}
	return table.Flush()
}
