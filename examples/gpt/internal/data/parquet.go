package data

import (
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"slices"

	"github.com/parquet-go/parquet-go"
)

// isParquet asks for more than the four letters, with which a text might start: after
// them comes a page's header, or in an empty file the footer, and both start with 0x15.
func isParquet(head []byte) bool { return startsWith(head, "PAR1\x15", "PARE\x15") }

func corrupt(cause any) error {
	return fmt.Errorf("is not a sound Parquet file (%.200s): copy it again, or write it anew", fmt.Sprint(cause))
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

// parquetReader reads only the columns that a record can use.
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
	if rows.NumRows() == 0 {
		return nil
	}
	for _, l := range r.leaves {
		index := l.path[len(l.path)-1].Index()
		pages, err := checkedPages(r.file, &r.table.Metadata().RowGroups[group].Columns[index].MetaData, r.table.Size())
		if err != nil {
			return r.at.source.named(err)
		}
		l.pages, l.values, l.waiting = rows.ColumnChunks()[index].(*parquet.FileColumnChunk).PagesFrom(pages), nil, nil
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
		if lacksText(row.columns) {
			maps.Copy(row.columns, r.names)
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

// lacksText is true of a row that will be refused, with the names of its columns.
func lacksText(columns map[string]any) bool {
	return columns["text"] == nil && columns["messages"] == nil && columns["completion"] == nil && columns["conversations"] == nil
}
