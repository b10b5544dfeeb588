// Package kernels holds the CUDA sources, which NVRTC compiles at run time. They
// use no header of the toolkit. Each folder is one family:
//
//	ptx          wrappers of tensor-core and copy-engine instructions
//	common       formats, and the runs, patches and tiles in which memory moves
//	elementwise  expressions and their reductions
//	quantizers   casts to and from FP8 and FP4
//	products     Hopper's FP8 product with its epilogues, the product from packed weights, and what cuBLASLt cannot do for the others
//	attention    its forward pass, the two of its gradient, and a token's over a cache
//	layers       norms, embeddings and the head's loss
//	optimizer    AdamW, the gradients' norm and the gradient estimator
//	exchange     gradients on their way between ranks
//
// The structs, enumerations and constants that Go also uses are defined in package
// plan, from which go generate writes common/shared.cuh.
package kernels

import "embed"

// Sources has each file under the name that #include gives it, such as "ptx/mma.cuh".
//
//go:embed */*.cu*
var Sources embed.FS
