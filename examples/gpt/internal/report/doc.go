// Package report shows runs: as they go, and as tables, plots, a page, events and JSON at the end.
//
// Each step leaves a line of [Metrics] in a [Folder], and each recipe and seed ends as
// a [Run]. Recipes differ by little beside the noise between seeds, so a run is
// compared with the baseline's for the same seed, and [Summarize] gives a [Verdict] on
// those gaps.
package report
