package data

import (
	"errors"
	"io"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go"
)

// leaf reads the values of one column of scalars, such as the role of every message.
//
// A value's repetition level r says that it starts a new element of the r-th list around
// it, or if 0, a new row. Its definition level says how far down its path is not null.
type leaf struct {
	path    []*parquet.Column
	indices []int // of the value, in each list around it
	pages   parquet.Pages
	page    parquet.Page
	values  parquet.ValueReader
	buffer  [64]parquet.Value
	waiting []parquet.Value
}

// peek returns the next value, or io.EOF.
func (l *leaf) peek() (v parquet.Value, err error) {
	for len(l.waiting) == 0 {
		if l.values == nil {
			parquet.Release(l.page)
			if l.page, err = l.pages.ReadPage(); err != nil {
				return v, err
			}
			l.values = l.page.Values()
		}
		n, err := l.values.ReadValues(l.buffer[:])
		if err != nil && !errors.Is(err, io.EOF) {
			return v, err
		}
		if l.waiting = l.buffer[:n]; n == 0 {
			l.values = nil
		}
	}
	return l.waiting[0], nil
}

func (l *leaf) readRow(row *item) error {
	const valueBytes = 16 // what even an empty one costs
	clear(l.indices)
	for first := true; ; first = false {
		v, err := l.peek()
		switch {
		case !first && (errors.Is(err, io.EOF) || err == nil && v.RepetitionLevel() == 0):
			return nil
		case err != nil:
			return corrupt(err)
		case !first:
			l.indices[v.RepetitionLevel()-1]++
			clear(l.indices[v.RepetitionLevel():])
		}
		l.waiting = l.waiting[1:]
		value := scalar(v)
		text, _ := value.(string)
		if row.size += len(text) + valueBytes; row.size > mostRecordBytes {
			return errLongRecord
		}
		if !utf8.ValidString(text) {
			return errors.New("has a string that is not UTF-8: mend or remove the row")
		}
		name := l.path[0].Name()
		if row.columns[name] = l.insert(row.columns[name], l.path, v.DefinitionLevel(), value); len(l.indices) == 0 {
			return nil
		}
	}
}

func scalar(v parquet.Value) any {
	switch v.Kind() {
	case parquet.ByteArray:
		return string(v.ByteArray())
	case parquet.Boolean:
		return v.Boolean()
	case parquet.Int32, parquet.Int64:
		return v.Int64()
	case parquet.Float:
		return v.Float()
	}
	return v.Double()
}

// insert puts a value into the tree of lists and objects for path[0], and returns the tree.
func (l *leaf) insert(tree any, path []*parquet.Column, defined int, value any) any {
	column := path[0]
	inside := func(tree any) any {
		switch {
		case len(path) == 1:
			return value
		case isWrapper(column):
			return l.insert(tree, path[1:], defined, value)
		}
		fields, _ := tree.(map[string]any)
		if fields == nil {
			fields = map[string]any{}
		}
		fields[path[1].Name()] = l.insert(fields[path[1].Name()], path[1:], defined, value)
		return fields
	}
	switch null := defined < column.MaxDefinitionLevel(); {
	case null && column.Repeated():
		return []any{}
	case null:
		return nil
	case !column.Repeated():
		return inside(tree)
	}
	list, _ := tree.([]any)
	i := l.indices[column.MaxRepetitionLevel()-1]
	if i == len(list) {
		list = append(list, nil)
	}
	list[i] = inside(list[i])
	return list
}
