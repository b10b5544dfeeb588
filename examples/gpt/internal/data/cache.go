package data

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// cacheVersion goes up whenever the same files would give other tokens, or the layout changes.
const cacheVersion = 1

// cache is one file: the tokens, their contents as a gob, and a trailer.
//
// Its name stands for the files' paths and the way they are encoded, and its stamp for
// their state. So a text that has changed replaces its earlier tokens.
type cache struct {
	*encoder
	path  string // empty if the user has no cache folder
	stamp [sha256.Size]byte
}

type trailer struct {
	Stamp      [sha256.Size]byte
	TokenBytes int64
	Checksum   uint32 // of the gob
}

var errNoCache = errors.New("there is no cache for tokens")

func cacheFolder() string {
	folder := os.Getenv("OCTOCORAL_CACHE")
	if folder == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return ""
		}
		folder = filepath.Join(user, "octocoral")
	}
	return filepath.Join(folder, "tokens")
}

func newCache(sources []*source, e *encoder) *cache {
	name, stamp := sha256.New(), sha256.New()
	both := io.MultiWriter(name, stamp)
	fmt.Fprintln(both, e.tokenizer.Checksum(), e.start, e.end, e.betweenFiles, e.largest(), e.Version1)
	fmt.Fprintln(stamp, cacheVersion)
	for _, s := range sources {
		path := s.path
		if absolute, err := filepath.Abs(path); err == nil {
			path = absolute
		}
		fmt.Fprintf(both, "%q\n", path)
		fmt.Fprintln(stamp, s.kind, s.info.Size(), s.info.ModTime().UnixNano(), s.headSum)
	}
	c := &cache{encoder: e, stamp: [sha256.Size]byte(stamp.Sum(nil))}
	if folder := cacheFolder(); folder != "" {
		c.path = filepath.Join(folder, fmt.Sprintf("%x.tokens", name.Sum(nil)[:16]))
	}
	return c
}

// load gives the corpus its tokens, if they are there, whole and up to date.
func (c *cache) load(corpus *Corpus) bool {
	file, err := os.Open(c.path)
	if err != nil {
		return false
	}
	found, ok := c.readContents(file)
	if !ok {
		file.Close()
		return false
	}
	// It stays open, so the cache may be deleted or replaced during a run.
	corpus.files = append(corpus.files, file)
	tokens := &tokenFile{path: c.path, file: file, vocabulary: c.Vocabulary, maps: &corpus.maps,
		layout: layout{width: found.Width, count: found.Count, mend: "this cache is damaged, so delete it"}}
	if len(found.Examples) > 0 {
		tokens.flags = flags
	}
	corpus.adopt(tokens, found)
	return true
}

func (c *cache) readContents(file *os.File) (found contents, ok bool) {
	var t trailer
	end, err := file.Seek(-int64(binary.Size(t)), io.SeekEnd)
	if err != nil || binary.Read(file, binary.LittleEndian, &t) != nil || t.Stamp != c.stamp || t.TokenBytes < 0 || t.TokenBytes > end {
		return found, false
	}
	// The checksum comes first, so that a damaged length costs no memory.
	sum := crc32.New(castagnoli)
	section := func() io.Reader { return io.NewSectionReader(file, t.TokenBytes, end-t.TokenBytes) }
	if _, err := io.Copy(sum, section()); err != nil || sum.Sum32() != t.Checksum {
		return found, false
	}
	err = gob.NewDecoder(section()).Decode(&found)
	return found, err == nil && int64(found.Width)*int64(found.Count) == t.TokenBytes
}

// fill tokenizes a text of that size into the cache, and loads it. Of the processes that
// want the same text, one does the work, and the others wait for it.
func (c *cache) fill(ctx context.Context, corpus *Corpus, size int64, read func(*progress) feed) error {
	if c.path == "" {
		return errNoCache
	}
	if err := os.MkdirAll(filepath.Dir(c.path), 0o700); err != nil {
		return fmt.Errorf("%w (%w)", errNoCache, err)
	}
	// A lock ends with its process, even a killed one. Where the file system has none,
	// each process writes a file of its own, and all of them are the same.
	lock := flock.New(c.path + ".lock")
	defer lock.Close()
	locked, err := lock.TryLock()
	if !locked && err == nil {
		say(c.Progress, "waiting for another process to tokenize %s", corpus.Name)
		locked, _ = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	if ctx.Err() != nil || c.load(corpus) {
		return ctx.Err()
	}
	if locked {
		c.removePartial()
	}
	file, err := os.CreateTemp(filepath.Dir(c.path), filepath.Base(c.path)+".partial-*")
	if err != nil {
		return fmt.Errorf("%w (%w)", errNoCache, err)
	}
	defer os.Remove(file.Name())
	defer file.Close()
	progress := newProgress(c.Progress, size, fmt.Sprintf("tokenizing %s into %s", corpus.Name, c.path))
	defer progress.clear()
	if err := c.write(ctx, file, read(progress)); err != nil {
		return err
	}
	// Windows cannot replace a file that another process has loaded, which then serves as well.
	err = os.Rename(file.Name(), c.path)
	if !c.load(corpus) {
		return unwritten(errors.Join(err, fmt.Errorf("%q cannot be read back", c.path)))
	}
	return nil
}

// removePartial removes what killed processes left.
func (c *cache) removePartial() {
	entries, _ := os.ReadDir(filepath.Dir(c.path))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), filepath.Base(c.path)+".partial-") {
			os.Remove(filepath.Join(filepath.Dir(c.path), entry.Name()))
		}
	}
}

func (c *cache) write(ctx context.Context, file *os.File, read feed) error {
	found, err := c.run(ctx, read, func(part inMemory) error {
		_, err := file.Write(part.bytes)
		return unwritten(err)
	})
	if err != nil {
		return err
	}
	var tail bytes.Buffer
	if err := gob.NewEncoder(&tail).Encode(found); err != nil {
		return err
	}
	t := trailer{Stamp: c.stamp, TokenBytes: int64(found.Width) * int64(found.Count), Checksum: crc32.Checksum(tail.Bytes(), castagnoli)}
	if err = binary.Write(&tail, binary.LittleEndian, t); err == nil {
		_, err = tail.WriteTo(file)
	}
	if err == nil {
		err = errors.Join(file.Sync(), file.Close())
	}
	return unwritten(err)
}

func unwritten(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the tokens cannot be cached (%w): free some space, or set OCTOCORAL_CACHE to a folder on a larger disk", err)
}
