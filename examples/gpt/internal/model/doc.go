// Package model is GPT-2, built from the layers of package nn, with its standard
// sizes and its files in Hugging Face's layout.
//
// In shapes, B is the rows of a batch, T the tokens of a row, C the width and V
// the vocabulary.
package model
