// Package hostmem tells whether the host has room for an allocation. Go ends the
// process when one fails, so the question must be asked first.
//
// Call [Check] before an allocation whose size comes from a file or from the user. It
// reserves nothing: it turns a request that cannot fit into an error with both figures.
package hostmem
