// Package recipe names the established low-precision recipes, and parses the
// text that adjusts them:
//
//	fp8
//	fp8-delayed:history=16:margin=1
//	fp4:k=2:layer.h.0.*=fp8:bf16-from=0.9
//
// [Named] returns one layer's recipe. [Parse] returns a [Plan], which gives a
// recipe to every layer at every step. [Scheme] names ways to quantize a single
// matrix. docs/recipes.md describes each recipe and key.
package recipe
