package data

import (
	"bufio"
	"errors"
	"io"

	"github.com/parquet-go/parquet-go/encoding/thrift"
)

// decodeThrift reads one struct from at most that many bytes, and returns how many it took.
func decodeThrift(file io.ReaderAt, at, most int64, into any) (int64, error) {
	var read int64
	in := bufio.NewReader(counted{io.NewSectionReader(file, at, most), &read})
	bounded := &boundedThrift{thriftReader: new(thrift.CompactProtocol).NewReader(in), most: min(most, mostFooterBytes)}
	bounded.elements = min(bounded.most, 1<<22)
	err := thrift.NewDecoder(bounded).Decode(into)
	return read - int64(in.Buffered()), err
}

type thriftReader = thrift.Reader

// boundedThrift refuses lengths that the bytes could not hold, and nesting that would
// overflow the stack.
type boundedThrift struct {
	thriftReader
	most, elements int64
	open           int // structs that have been announced, and have not ended
}

var errThrift = errors.New("a length or a type in its metadata is out of range")

func (b *boundedThrift) ReadBytes() ([]byte, error) {
	n, err := b.ReadLength()
	if err != nil || int64(n) > b.most {
		return nil, errThrift
	}
	value := make([]byte, n)
	_, err = io.ReadFull(b.Reader(), value)
	return value, err
}

func (b *boundedThrift) ReadString() (string, error) {
	value, err := b.ReadBytes()
	return string(value), err
}

func (b *boundedThrift) ReadField() (thrift.Field, error) {
	field, err := b.thriftReader.ReadField()
	if err == nil && field.Type == thrift.STOP {
		b.open--
	} else if err == nil {
		err = b.announce(field.Type, 1)
	}
	return field, err
}

func (b *boundedThrift) ReadList() (thrift.List, error) {
	list, err := b.thriftReader.ReadList()
	if err != nil {
		return list, err
	}
	if b.elements -= int64(list.Size); b.elements < 0 || list.Type == thrift.LIST {
		return list, errThrift
	}
	return list, b.announce(list.Type, int(list.Size))
}

func (b *boundedThrift) announce(kind thrift.Type, count int) error {
	const mostOpen = 1 << 17
	if kind == thrift.STRUCT {
		b.open += count
	}
	if b.open > mostOpen || kind == thrift.MAP || kind == thrift.SET { // Parquet uses neither
		return errThrift
	}
	return nil
}
