// Package dylib finds shared libraries and binds their functions at run time.
//
// That is what lets one binary, built without cgo, use CUDA or MPI where they are
// installed and start where they are not. A caller declares the functions that it needs
// as a struct's fields, each tagged with its symbol, and [Library.Bind] fills them. A
// machine may hold several versions, so [Find] goes on until the caller accepts one.
package dylib
