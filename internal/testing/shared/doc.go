// Package shared finds reference data for tests.
//
// Most of it is too large for the repository, and lies beside the checkout; a test
// that needs it skips without it. So that a bare clone is still held to other
// implementations, a small golden set is committed too, and tests run over both.
package shared
