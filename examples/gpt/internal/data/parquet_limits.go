package data

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
	"github.com/pierrec/lz4/v4"
)

// The Parquet library allocates whatever a file's numbers ask for, and running out of
// memory cannot be recovered from. So those numbers are checked before it sees them.
const (
	mostFooterBytes = 64 << 20
	mostColumns     = 1 << 12
	mostPageBytes   = 1 << 30
	mostPageValues  = 1 << 24
)

func checkFooter(file io.ReaderAt, size int64) error {
	var tail [8]byte
	if _, err := file.ReadAt(tail[:], size-8); err != nil || string(tail[4:7]) != "PAR" {
		return corrupt("it does not end as one does, so it may be cut short")
	}
	length := int64(binary.LittleEndian.Uint32(tail[:]))
	switch {
	case tail[7] == 'E':
		return errors.New("is encrypted Parquet, which is not supported: write it without encryption")
	case length > size-8:
		return corrupt("its footer is longer than the file")
	case length > mostFooterBytes:
		return errors.New("has a footer of over 64 MiB, which is the limit: write it with larger row groups")
	}
	var footer format.FileMetaData
	if _, err := decodeThrift(file, size-8-length, length, &footer); err != nil {
		return corrupt(err)
	}
	if len(footer.Schema) > mostColumns {
		return fmt.Errorf("has over %d columns and fields, which is the limit: write it with only those to train on", mostColumns)
	}
	for _, element := range footer.Schema {
		if int(element.NumChildren.V) > len(footer.Schema) {
			return corrupt("a column has more fields than the file")
		}
	}
	return nil
}

// checkPages goes through the pages of one column in one row group.
func checkPages(file io.ReaderAt, chunk *format.ColumnMetaData, size int64) error {
	at := chunk.DataPageOffset
	if chunk.DictionaryPageOffset != 0 {
		at = chunk.DictionaryPageOffset
	}
	if at < 0 || chunk.TotalCompressedSize < 0 || chunk.TotalCompressedSize > size-at {
		return corrupt("a column lies outside the file")
	}
	for end := at + chunk.TotalCompressedSize; at < end; {
		var h format.PageHeader
		length, err := decodeThrift(file, at, end-at, &h)
		if err != nil {
			return corrupt(err)
		}
		v2 := h.DataPageHeaderV2.V
		packed, unpacked := int64(h.CompressedPageSize), int64(h.UncompressedPageSize)
		levels := int64(v2.RepetitionLevelsByteLength) + int64(v2.DefinitionLevelsByteLength) // these are never compressed
		switch at += length; {
		case min(packed, unpacked) < levels || levels < 0 || packed > end-at || v2.NumNulls < 0:
			return corrupt("a page's sizes do not fit")
		case max(packed, unpacked) > mostPageBytes || max(h.DataPageHeader.V.NumValues, h.DictionaryPageHeader.V.NumValues, v2.NumValues) > mostPageValues:
			return errors.New("has a page of over 1 GiB or 2²⁴ values, which is the limit: write it with smaller row groups")
		case unpacked > mostUnpacked(size):
			return errBomb
		case chunk.Codec != format.Uncompressed && packed > levels && (v2.IsCompressed.V || !v2.IsCompressed.Valid):
			if err := checkUnpacked(io.NewSectionReader(file, at+levels, packed-levels), chunk.Codec, unpacked-levels); err != nil {
				return corrupt(err)
			}
		}
		at += packed
	}
	return nil
}

// checkUnpacked makes sure that a page unpacks to the size in its header.
func checkUnpacked(page *io.SectionReader, codec format.CompressionCodec, want int64) (err error) {
	var got int
	count := func(in io.Reader) (int, error) {
		n, err := io.Copy(io.Discard, io.LimitReader(in, want+1))
		return int(n), err
	}
	switch codec {
	case format.Snappy:
		var head [binary.MaxVarintLen32]byte
		n, _ := page.Read(head[:])
		got, err = snappy.DecodedLen(head[:n])
	case format.Zstd:
		var in *zstd.Decoder
		if in, err = zstd.NewReader(page, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(mostPageBytes)); err == nil {
			defer in.Close()
			got, err = count(in)
		}
	case format.Gzip:
		var in *gzip.Reader
		if in, err = gzip.NewReader(page); err == nil {
			got, err = count(in)
		}
	case format.Brotli:
		got, err = count(brotli.NewReader(page))
	case format.Lz4Raw:
		var packed bytes.Buffer
		if _, err = packed.ReadFrom(page); err == nil {
			got, err = lz4.UncompressBlock(packed.Bytes(), make([]byte, want))
		}
	default:
		return fmt.Errorf("its compression, %v, is not supported", codec)
	}
	if err == nil && int64(got) != want {
		return errors.New("a page does not unpack to its stated size")
	}
	return err
}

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
