package data

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
)

// companion matches the files that come with a downloaded dataset, and describe it.
var companion = regexp.MustCompile(`(?i)^((readme|licen[cs]e|notice|citation|changelog)([.-](md|txt|rst|cff|bib))?|` +
	`(dataset_infos?|dataset_dict|state)\.json|meta\.pkl|_success|_(common_)?metadata|.*\.(png|jpe?g|gif|svg|pdf))$`)

func (s *source) isCompanion() bool { return companion.MatchString(filepath.Base(s.path)) }

// choose returns the files that are data, or why they cannot be read together.
func choose(sources []*source, options Options) ([]*source, error) {
	notify := func(files []*source, remark string) {
		if len(files) > 0 {
			options.Notify("%q %s (such files: %d)", files[0].path, remark, len(files))
		}
	}
	isDataset := func(s *source) bool { return s.kind != plainText && !s.isCompanion() }
	demoteStrayJSON(sources)
	if slices.ContainsFunc(sources, isDataset) {
		notify(filter(sources, (*source).isCompanion), "comes with the dataset, and is not read as data")
		sources = filter(sources, func(s *source) bool { return !s.isCompanion() })
	}
	for _, s := range sources {
		if s.problem != nil {
			return nil, s.problem
		}
	}
	tokens := filter(sources, func(s *source) bool { return s.kind == tokenIDs })
	if other := slices.IndexFunc(sources, func(s *source) bool { return s.kind != tokenIDs }); len(tokens) > 0 && other >= 0 {
		return nil, fmt.Errorf("%q is a token file, but %q is text or is damaged: give files of one kind, as with a glob", tokens[0].path, sources[other].path)
	}
	texts := filter(sources, func(s *source) bool { return s.kind == plainText && (s.pipe != nil || s.info.Size() > 0) })
	notify(filter(texts, func(s *source) bool { return s.hasRecords }), "holds JSON, but is read as plain text: records go in a .jsonl file with nothing else in it")
	if slices.ContainsFunc(sources, isDataset) {
		notify(texts, "is plain text, and is read along with the records: a glob can leave it out")
	}
	if options.TokenFormat != "" {
		notify(texts, "is read as text, so --token-format does not apply to it")
	}
	return sources, nil
}

// demoteStrayJSON takes the likes of a source tree's package.json for plain text: JSON
// that holds no records, among files that are mostly plain text.
func demoteStrayJSON(sources []*source) {
	json := filter(sources, func(s *source) bool { return s.kind == jsonRecords })
	texts := filter(sources, func(s *source) bool { return s.kind == plainText && !s.isCompanion() })
	if len(texts) <= len(json) {
		return
	}
	for _, s := range json {
		if s.problem == nil && s.pipe == nil && !s.hasExtension(".jsonl", ".ndjson") && !s.startsWithRecord() {
			s.kind, s.hasRecords = plainText, true
		}
	}
}

// startsWithRecord is true even of a bad one, so long as it has a dataset's columns.
func (s *source) startsWithRecord() (is bool) {
	_ = s.read(nil, new(int64), func(first item) error {
		if columns, err := parseJSON(first.text); err == nil {
			_, err = newRecord(columns)
			is = !errors.Is(err, errNoColumns)
		}
		return errors.New("one is enough")
	})
	return is
}

func filter(sources []*source, keep func(*source) bool) []*source {
	return slices.DeleteFunc(slices.Clone(sources), func(s *source) bool { return !keep(s) })
}
