// Package cublaslt multiplies row-major matrices with NVIDIA's cuBLASLt.
//
// A [Problem] states a product without its addresses. [Handle.Prepare] chooses an
// algorithm for it once, and gives a [Product] that a graph can replay. Algorithms
// differ in their last bits, so the choice never depends on a timing at run time: it
// follows the library's heuristic, and the committed measurements in tuned.txt.
package cublaslt
