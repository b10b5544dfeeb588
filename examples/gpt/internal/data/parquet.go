package data

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go"
)

// isParquet asks for more than the four letters, with which a text might start: after
// them comes a page's header, or in an empty file the footer, and both start with 0x15.
func isParquet(head []byte) bool { return startsWith(head, "PAR1\x15", "PARE\x15") }

func corrupt(cause any) error {
	return fmt.Errorf("is not a sound Parquet file (%.200v): copy it again, or write it anew", fmt.Sprint(cause))
}

// readParquet gives emit each row, with the columns that JSON would give it.
func (s *source) readParquet(file *os.File, done *int64, emit func(item) error) (err error) {
	// The library trusts some of a file's numbers, and has routines in assembly.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = s.named(corrupt(cause))
		}
	}()
	size := s.info.Size()
	if err := checkFooter(file, size); err != nil {
		return s.named(err)
	}
	table, err := parquet.OpenFile(file, size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return s.named(corrupt(err))
	}
	r := parquetReader{file: file, table: table, at: place{source: s}, room: mostUnpacked(size), names: map[string]any{}}
	for _, column := range table.Root().Columns() {
		if slices.Contains(recordColumns, column.Name()) {
			r.addLeaves([]*parquet.Column{column}, column.Name() == "tools")
		} else {
			r.names[column.Name()] = nil // for the message, should it have no others
		}
	}
	before := *done
	for group := range table.RowGroups() {
		err := r.readGroup(group, func(row item) error {
			*done = before + int64(float64(size)*float64(row.number)/float64(max(table.NumRows(), 1)))
			return emit(row)
		})
		if err != nil {
			return err
		}
	}
	if int64(r.at.number) != table.NumRows() {
		return s.named(corrupt(fmt.Sprintf("it has %d of its %d rows", r.at.number, table.NumRows())))
	}
	return nil
}

type parquetReader struct {
	file   *os.File
	table  *parquet.File
	leaves []*leaf
	names  map[string]any
	at     place
	// room is the bytes that the rows may still take: a dictionary can repeat a value without end.
	room int64
}

// addLeaves finds the leaves below a column that a record can use, or else all of them.
func (r *parquetReader) addLeaves(path []*parquet.Column, all bool) {
	column := path[len(path)-1]
	if column.Leaf() {
		r.leaves = append(r.leaves, &leaf{path: slices.Clone(path), indices: make([]int, column.MaxRepetitionLevel())})
	}
	for _, child := range column.Columns() {
		if all || isWrapper(column) || slices.Contains(messageFields, child.Name()) {
			r.addLeaves(append(path, child), all || slices.Contains(toolFields, child.Name()))
		}
	}
}

// isWrapper is true of the two groups that Parquet puts around a list's elements.
func isWrapper(column *parquet.Column) bool {
	children := column.Columns()
	return len(children) == 1 && (children[0].Repeated() || column.Repeated() && (column.Name() == "list" || column.Name() == "bag"))
}

func (r *parquetReader) readGroup(group int, emit func(item) error) error {
	rows := r.table.RowGroups()[group]
	for _, l := range r.leaves {
		index := l.path[len(l.path)-1].Index()
		if err := checkPages(r.file, &r.table.Metadata().RowGroups[group].Columns[index].MetaData, r.table.Size()); err != nil {
			return r.at.source.named(err)
		}
		l.pages, l.values, l.waiting = rows.ColumnChunks()[index].Pages(), nil, nil
		defer l.pages.Close()
	}
	for range rows.NumRows() {
		r.at.number++
		row := item{place: r.at, columns: map[string]any{}}
		for _, l := range r.leaves {
			if err := l.readRow(&row); err != nil {
				return fmt.Errorf("%v %w", r.at, err)
			}
		}
		if len(r.leaves) == 0 || isOnlyPrompt(row.columns) {
			for name := range r.names {
				row.columns[name] = nil
			}
		}
		if r.room -= int64(row.size + 1); r.room < 0 {
			return r.at.source.named(errBomb)
		}
		if err := emit(row); err != nil {
			return err
		}
	}
	return nil
}

// isOnlyPrompt is true of a row that will be refused for its columns' names.
func isOnlyPrompt(columns map[string]any) bool {
	return columns["text"] == nil && columns["messages"] == nil && columns["completion"] == nil && columns["conversations"] == nil
}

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
