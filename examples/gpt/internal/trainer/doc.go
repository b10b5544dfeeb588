// Package trainer trains a GPT under a plan of recipes, and measures its loss.
//
// A [Trainer] owns the solver and the machine of one run, and its caller owns the loop:
// it asks for each [Step], and evaluates or saves in between. An [Evaluator] runs the
// same parameters in graphs of its own, without gradients.
package trainer
