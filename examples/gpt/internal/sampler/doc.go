// Package sampler continues a text with a GPT, one token at a time.
//
// A [Predictor] runs the model for the next token's logits, and a [Chooser] draws from
// them. All the randomness is in the second, which needs no model.
package sampler
