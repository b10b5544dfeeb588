package dist

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// Each rank but 0 leaves an empty file of a random name in meetingFolder, and rank 0
// answers each with the id. So the files of a job that crashed mislead no later one.
const (
	meetingFolder    = ".ranks"
	question, answer = ".ask", ".id"
	pollInterval     = 20 * time.Millisecond
)

// meet has every rank call join with the id that newID makes on rank 0. join must
// return only once all have called it.
func meet(ctx context.Context, launch Launch, options Options, newID func() ([]byte, error), join func(id []byte) error) error {
	folder := filepath.Join(options.Folder, meetingFolder)
	if launch.Size > 1 {
		if options.Folder == "" {
			return fmt.Errorf("the %d ranks that %s started need a folder to find each other in: give them one that all can see", launch.Size, launch.Launcher)
		}
		if err := os.MkdirAll(folder, 0o777); err != nil {
			return err
		}
	}
	if launch.Rank > 0 {
		id, err := ask(ctx, folder, options.Timeout)
		if err != nil {
			return err
		}
		return join(id)
	}
	id, err := newID()
	if err != nil {
		return err
	}
	if launch.Size == 1 {
		return join(id)
	}
	answered := map[string]bool{}
	if err := poll(ctx, options.Timeout, "the other ranks", folder, func() (bool, error) {
		err := reply(folder, id, answered)
		return len(answered) >= launch.Size-1, err
	}); err != nil {
		return errors.Join(err, os.RemoveAll(folder))
	}
	joined := make(chan error, 1)
	go func() { joined <- join(id) }()
	// A crashed job's questions may have made up the number.
	for {
		err = cmp.Or(err, reply(folder, id, answered))
		select {
		case joinErr := <-joined:
			return errors.Join(err, joinErr, os.RemoveAll(folder))
		case <-time.After(pollInterval):
		}
	}
}

func ask(ctx context.Context, folder string, timeout time.Duration) (id []byte, err error) {
	path := filepath.Join(folder, rand.Text())
	if err := os.WriteFile(path+question, nil, 0o666); err != nil {
		return nil, err
	}
	defer os.Remove(path + question)
	err = poll(ctx, timeout, "rank 0", folder, func() (done bool, err error) {
		// A network file system remembers that a file was missing, until its folder is listed.
		_, _ = os.ReadDir(folder)
		if id, err = os.ReadFile(path + answer); errors.Is(err, fs.ErrNotExist) {
			return false, nil
		}
		return true, err
	})
	return id, err
}

func poll(ctx context.Context, timeout time.Duration, awaited, folder string, look func() (done bool, err error)) error {
	for deadline := time.After(timeout); ; {
		if done, err := look(); done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-deadline:
			return fmt.Errorf("waiting for %s in %s, which all ranks must see: %w", awaited, folder, backend.Silence(timeout))
		case <-time.After(pollInterval):
		}
	}
}

func reply(folder string, id []byte, answered map[string]bool) error {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		name, asks := strings.CutSuffix(entry.Name(), question)
		if !asks || answered[name] {
			continue
		}
		// Renaming keeps a rank from reading half an id.
		path := filepath.Join(folder, name)
		err, answered[name] = cmp.Or(err, os.WriteFile(path, id, 0o600), os.Rename(path, path+answer)), true
	}
	return err
}
