// Package model has GPT-2, Llama, Qwen2 and Qwen3, built from the layers of package nn,
// with their files in Hugging Face's layout.
//
// [Load] gives a [Model] from a folder, a name on the hub or a standard size. A [Machine]
// trains it or measures its loss, a [Generator] continues texts, and [Model.Save] writes
// a folder that transformers loads: in F32, or packed as BF16, FP8 or NVFP4.
// docs/models.md is the manual.
//
// In shapes, B is the rows of a batch, T the tokens of a row, C the width, D the width
// of a head and V the vocabulary.
package model
