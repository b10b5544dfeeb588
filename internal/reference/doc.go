// Package reference runs every kernel in plain, slow Go. It is the definition
// against which the CPU and GPU engines are tested. Sums are taken in float64.
package reference
