// Package folder reads and writes a study's files, so that a kill at any moment loses no run that has ended.
//
// results.jsonl is the record: a run exists once it has a line there, and that file is only
// ever replaced whole. The curves, which are metrics.jsonl and telemetry.jsonl, grow as runs
// go, and may be missing. Lines of theirs that the results do not know are those of a killed
// run, and are dropped. All else is made from these and study.json.
//
// Errors name the options of package study, for which this one works.
package folder
