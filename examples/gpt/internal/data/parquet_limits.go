package data

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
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

// checkedPages goes through the pages of one column in one row group, and returns their
// bytes. It leaves out pages of no values, which pyarrow writes and the library panics on.
func checkedPages(file io.ReaderAt, chunk *format.ColumnMetaData, size int64) (io.ReaderAt, error) {
	start := cmp.Or(chunk.DictionaryPageOffset, chunk.DataPageOffset)
	if start < 0 || chunk.TotalCompressedSize < 0 || chunk.TotalCompressedSize > size-start {
		return nil, corrupt("a column lies outside the file")
	}
	var kept []io.Reader
	from, end := start, start+chunk.TotalCompressedSize
	for at := start; at < end; {
		var h format.PageHeader
		length, err := decodeThrift(file, at, end-at, &h)
		if err != nil {
			return nil, corrupt(err)
		}
		if err := checkPage(io.NewSectionReader(file, at+length, end-at-length), h, chunk.Codec, size); err != nil {
			return nil, err
		}
		next := at + length + int64(h.CompressedPageSize)
		if h.Type == format.DataPageV2 && h.DataPageHeaderV2.V.NumValues == 0 {
			kept, from = append(kept, io.NewSectionReader(file, from, at-from)), next
		}
		at = next
	}
	return &inOrder{io.MultiReader(append(kept, io.NewSectionReader(file, from, end-from))...), start}, nil
}

// inOrder gives a stream to a reader that asks for one place after another.
type inOrder struct {
	stream io.Reader
	next   int64
}

func (o *inOrder) ReadAt(p []byte, at int64) (int, error) {
	if at != o.next {
		return 0, errors.New("a page comes before its dictionary")
	}
	n, err := io.ReadFull(o.stream, p)
	if o.next += int64(n); errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF
	}
	return n, err
}

// checkPage takes a page's header, and the rest of its column, in a file of that size.
func checkPage(rest *io.SectionReader, h format.PageHeader, codec format.CompressionCodec, size int64) error {
	var v2 format.DataPageHeaderV2
	if h.Type == format.DataPageV2 {
		v2 = h.DataPageHeaderV2.V
	}
	packed, unpacked := int64(h.CompressedPageSize), int64(h.UncompressedPageSize)
	levels := int64(v2.RepetitionLevelsByteLength) + int64(v2.DefinitionLevelsByteLength) // these are never compressed
	switch {
	case min(packed, unpacked) < levels || levels < 0 || packed > rest.Size() || v2.NumNulls < 0:
		return corrupt("a page's sizes do not fit")
	case max(packed, unpacked) > mostPageBytes || max(h.DataPageHeader.V.NumValues, h.DictionaryPageHeader.V.NumValues, v2.NumValues) > mostPageValues:
		return errors.New("has a page of over 1 GiB or 2²⁴ values, which is the limit: write it with smaller row groups")
	case unpacked > mostUnpacked(size):
		return errBomb
	case codec == format.Uncompressed || packed == levels || v2.IsCompressed.Valid && !v2.IsCompressed.V:
		return nil
	}
	if err := checkUnpacked(io.NewSectionReader(rest, levels, packed-levels), codec, unpacked-levels); err != nil {
		return corrupt(err)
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
