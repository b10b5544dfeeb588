// Package study answers "does this recipe match BF16?" for a model of your own.
//
// Recipes differ by less than two seeds do. So [Compare] trains each recipe from the same
// weights on the same batches, and measures it from the baseline's run of the same seed:
//
//	gap = 100 · (validation loss / baseline's validation loss − 1)
//
// Over n seeds, the mean gap gets Student's 95% interval, gap ± t·s/√n. The [Report] also
// warns where a gap would mislead, as after too short a run.
//
// You give one function, [Options].Start, which builds the model for a [Job] and returns a
// [Trainer]. The pairing holds only if its weights and batches depend on nothing but the
// job's seed and the step.
//
// With a folder, a study keeps its results, curves, plots, a page and live TensorBoard events
// there. It can then be stopped or killed, go on, and grow by recipes and seeds, with no run
// done twice. [Rebuild] makes the report again from those files. docs/study.md describes them.
package study
