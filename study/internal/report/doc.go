// Package report turns runs into statistics, warnings, tables, plots and a page. It touches no file.
//
// Recipes differ by little beside the noise between seeds, so a [Comparison] measures
// each [Run] from the baseline's for the same seed, and gives a [Verdict] on those gaps.
package report
