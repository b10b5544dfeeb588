// Package command holds the program's commands. Each is a struct of its flags, with
// the tags that kong reads, and a Run method.
//
// A command checks all its input before it says or writes anything, so that a
// mistake costs one line and leaves nothing behind.
package command
