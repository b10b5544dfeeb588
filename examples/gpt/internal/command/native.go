package command

import (
	"fmt"
	"math"
	"strings"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

// gemmNames are a linear layer's three products, in the order of autograd.Native.
var gemmNames = [3]string{"forward", "input gradient", "weight gradient"}

// describeGEMMs says which of the layers' products the hardware computes in the
// recipe's own formats, and which are rounded as the recipe says but multiplied wider.
func describeGEMMs(device *autograd.Device, plan recipe.Plan, c model.Config, steps int) string {
	layers := c.Linears()
	var phases []string
	for _, step := range append([]int{0}, plan.Switches(steps)...) {
		var recipes []quant.Recipe
		for _, layer := range layers {
			recipes = append(recipes, plan.For(layer, step, steps))
		}
		phase := describeCounts(countNative(device, recipes...), len(layers))
		if head := plan.Head(c.Vocabulary, step, steps); head != nil {
			phase += ", and in the head " + describeCounts(countNative(device, *head), 1)
		}
		phase += describeSmallHead(plan, c.Vocabulary, step, steps)
		if step > 0 {
			phase = fmt.Sprintf("after step %d, %s", step, phase)
		}
		phases = append(phases, phase)
	}
	return strings.Join(phases, "; ")
}

// describeSmallHead returns a clause if the plan would cast a larger head, but leaves this one.
func describeSmallHead(plan recipe.Plan, classes, step, steps int) string {
	if plan.Head(classes, step, steps) != nil || plan.Head(math.MaxInt, step, steps) == nil {
		return ""
	}
	return fmt.Sprintf(", but the head is BF16, as %d classes are too few to gain from a cast", classes)
}

// countNative returns how many of the recipes have each product native.
func countNative(device *autograd.Device, recipes ...quant.Recipe) (native [3]int) {
	for _, r := range recipes {
		for i, is := range autograd.Native(device, r) {
			if is {
				native[i]++
			}
		}
	}
	return native
}

func describeCounts(native [3]int, layers int) string {
	switch native {
	case [3]int{}:
		return "all three emulated"
	case [3]int{layers, layers, layers}:
		return "all three native"
	}
	var parts []string
	for i, count := range native {
		parts = append(parts, describeCount(gemmNames[i], count, layers))
	}
	return strings.Join(parts, ", ")
}

func describeCount(gemm string, native, layers int) string {
	switch native {
	case 0:
		return gemm + " emulated"
	case layers:
		return gemm + " native"
	}
	return fmt.Sprintf("%s native in %d layers and emulated in %d", gemm, native, layers-native)
}
