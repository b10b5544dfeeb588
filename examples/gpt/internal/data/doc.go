// Package data turns text, records and token files into tokens, and tokens into the rows of batches.
//
// [Read] gives a [Corpus], and [Corpus.Rows] divides its tokens into [Rows]. Splitting,
// shuffling and dealing to ranks each give other Rows over the same tokens. Sample i
// depends only on the seed and i, so there is no reader's state to save, and a run can
// resume at any step.
package data
