// Package expr is elementwise formulas, written once for every engine.
//
// An Expr is a small tree over numbered inputs. Activations, stock ops, masks and the
// terms of a reduction are all such trees, so none of them is a kernel. From a tree
// come its derivative, its value in plain Go, and CUDA source; the CPU engine runs its
// flattened steps with vector routines.
//
// Each operation is FP32, and rounds by itself. The one exception is decided as a tree
// is built: a sum takes a product that stands directly beneath it into one fused
// multiply-add. With joins finished trees and fuses nothing, and a value that could have
// been stored in BF16 is Rounded on its way. So joining formulas changes no bit.
package expr
