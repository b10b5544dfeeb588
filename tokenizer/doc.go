// Package tokenizer turns text into a model's tokens and back.
package tokenizer
