package data

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

func startsWith(head []byte, marks ...string) bool {
	for _, mark := range marks {
		if bytes.HasPrefix(head, []byte(mark)) {
			return true
		}
	}
	return false
}

func isPointer(head []byte) bool { return startsWith(head, "version https://git-lfs") }

const gzipMagic = "\x1f\x8b\x08"

// decode returns a file's text as UTF-8, unpacked if it is gzipped.
func (s *source) decode(in *bufio.Reader) (*bufio.Reader, error) {
	head, err := peek(in)
	if err == nil && startsWith(head, gzipMagic) {
		unpacked := &gunzip{}
		if unpacked.Reader, err = gzip.NewReader(counted{in, &unpacked.packed}); err != nil {
			return nil, damagedArchive(err)
		}
		in = bufio.NewReader(unpacked)
		head, err = peek(in)
	}
	if err != nil {
		return nil, err
	}
	switch {
	case startsWith(head, "\xff\xfe\x00\x00", "\x00\x00\xfe\xff"):
		return nil, errors.New("is UTF-32: convert it to UTF-8, as with iconv -f utf-32 -t utf-8")
	case startsWith(head, "\xff\xfe", "\xfe\xff"):
		return bufio.NewReader(transform.NewReader(in, unicode.BOMOverride(encoding.Nop.NewDecoder()))), nil
	case startsWith(head, "\ufeff"):
		_, err := in.Discard(len("\ufeff"))
		return in, err
	case isArchive(head):
		return nil, errors.New("is compressed or an archive, and only one gzipped text is read as it is: unpack it first")
	case isPointer(head):
		return nil, errors.New("is a Git LFS pointer: fetch the real file with git lfs pull")
	case startsWith(head, "ARROW1\x00", "\xff\xff\xff\xff") && bytes.IndexByte(head, 0) >= 0:
		return nil, errors.New("is in Arrow's format: write it as Parquet or JSON Lines, as with the dataset's to_parquet")
	case bytes.IndexByte(head, 0) < 0:
		return in, nil
	case s.namedAsText():
		return nil, errors.New("has zero bytes, so it is not UTF-8 text: if it is UTF-16 without a byte-order mark, convert it to UTF-8; or else leave it out")
	}
	return nil, fmt.Errorf("%w; if it is text in another encoding, convert it to UTF-8", errNoHeader)
}

// isArchive knows gzip, zip, zstd, xz, bzip2 and tar.
func isArchive(head []byte) bool {
	const tarMagicAt = 257
	return startsWith(head, gzipMagic, "PK\x03\x04", "\x28\xb5\x2f\xfd", "\xfd7zXZ", "BZh91AY&SY") ||
		len(head) > tarMagicAt && startsWith(head[tarMagicAt:], "ustar\x00", "ustar  \x00")
}

// mostUnpacked is what a compressed file's bytes may grow to. Text shrinks about fourfold.
func mostUnpacked(packed int64) int64 { return 64<<20 + 500*packed }

var errBomb = errors.New("unpacks to over 500 times its size, which is the limit: if it is sound, store it uncompressed, as text or JSON Lines")

func damagedArchive(err error) error {
	return fmt.Errorf("is compressed with gzip, but damaged or cut short (%w): copy the file again", err)
}

// gunzip holds a gzip stream to mostUnpacked.
type gunzip struct {
	*gzip.Reader
	packed, unpacked int64
	// bufio gives an error only once, and it may be to a peek.
	err error
}

func (g *gunzip) Read(p []byte) (n int, err error) {
	if g.err != nil {
		return 0, g.err
	}
	n, err = g.Reader.Read(p)
	switch g.unpacked += int64(n); {
	case g.unpacked > mostUnpacked(g.packed):
		err = errBomb
	case err != nil && !errors.Is(err, io.EOF):
		err = damagedArchive(err)
	}
	g.err = err
	return n, err
}
