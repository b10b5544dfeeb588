// Package graph is all that knows Gorgonia's graph from the inside.
//
// Apply puts one of our ops into a graph. It becomes a forward node and, once gorgonia.Grad
// has been by, one backward node that computes every gradient, and a node that picks out each.
//
// Read goes the other way: it turns a whole graph into a lower.Graph. Each stock op is looked
// up in one table, in stock.go, which gives its lowering. Gorgonia's op types and their fields
// are private, so the table and private.go find them by name, and a test fails when an upgrade
// changes one.
package graph
