// Package cli is what the example commands share: how they read flags and take signals.
//
// Both guard a long run against a slip: [StrictValues] against a flag that is read as
// something else, and [UntilSignal] against a Ctrl-C that would lose its work.
package cli
