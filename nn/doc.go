// Package nn holds the layers: plain structs of parameters, whose Forward adds
// ops to the graph of its input. One layer can serve any number of graphs, such
// as one for training and one for evaluation.
//
// A layer's output is stored as its input is, in FP32 or BF16. Its Recipe sets the
// precision of its products, and is read by each Forward, so a new graph can use a new one.
// Parameters are named after the layer, as in "up.weight" and "up.bias".
// [SaveWeights] and [LoadWeights] keep them, by those names, in a safetensors file.
package nn
