// Package hub downloads a model's files from the Hugging Face hub, into the cache that Python's
// huggingface_hub uses, so that neither fetches what the other has:
//
//	CACHE/models--OWNER--MODEL/refs/main              the commit that was last seen
//	CACHE/models--OWNER--MODEL/snapshots/COMMIT/FILE
//
// It is our own because a download must stop on Ctrl-C, keep off standard output, and give way to the cache offline.
package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

var (
	namePattern   = regexp.MustCompile(`^\w[\w.-]{0,95}/\w[\w.-]{0,95}$`)
	commitPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// IsName reports whether a path that is no folder could be OWNER/MODEL. One that starts in a
// folder here is more likely a slip, as in runs/typo, and is not sent anywhere.
func IsName(name string) bool {
	owner, _, _ := strings.Cut(name, "/")
	_, err := os.Stat(owner)
	return namePattern.MatchString(name) && err != nil
}

// Repo is a model's main branch.
type Repo struct {
	// Folder is in the cache, and holds the files that were fetched.
	Folder string
	// Unreachable is why the hub could not be asked, if Folder is only what was cached.
	Unreachable error

	name, commit string
	files        map[string]remoteFile // nil offline
	progress     io.Writer
}

type remoteFile struct {
	Name string `json:"rfilename"`
	LFS  struct {
		SHA256 string `json:"sha256"`
	} `json:"lfs"`
}

// Open asks the hub for the model's latest commit. progress may be nil.
func Open(ctx context.Context, name string, progress io.Writer) (*Repo, error) {
	cache, err := cacheFolder()
	if err != nil {
		return nil, err
	}
	root := filepath.Join(cache, "models--"+strings.ReplaceAll(name, "/", "--"))
	r, ref := &Repo{name: name, progress: progress}, filepath.Join(root, "refs", "main")
	seen, _ := os.ReadFile(ref) // a model that was never fetched has none
	if r.commit = strings.TrimSpace(string(seen)); !commitPattern.MatchString(r.commit) {
		r.commit = ""
	}
	if offline() {
		err = errors.New("HF_HUB_OFFLINE is set")
	} else if err = r.list(ctx); err != nil {
		r.Unreachable = err
	}
	var refusal *statusError
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.As(err, &refusal) && refusal.final() && r.commit == "":
		return nil, err
	case err != nil && r.commit == "":
		return nil, fmt.Errorf("it is not in the hub's cache, and cannot be downloaded: %w", err)
	}
	r.Folder = filepath.Join(root, "snapshots", r.commit)
	if _, err := os.Stat(r.Folder); err == nil && string(seen) == r.commit || r.files == nil {
		return r, nil
	}
	if err := cmp.Or(os.MkdirAll(r.Folder, 0o777), os.MkdirAll(filepath.Dir(ref), 0o777), save(ref, strings.NewReader(r.commit), "")); err != nil {
		return nil, fmt.Errorf("the hub's cache cannot be written (%w): set HF_HOME to a folder that can", err)
	}
	return r, nil
}

func (r *Repo) list(ctx context.Context) error {
	const patience, mostBytes = 20 * time.Second, 16 << 20
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	response, err := get(ctx, "/api/models/"+r.name+"/revision/main?blobs=true")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, mostBytes))
	if err != nil {
		return err
	}
	commit, files, err := parseListing(text)
	if err == nil {
		r.commit, r.files = commit, files
	}
	return err
}

func parseListing(text []byte) (commit string, files map[string]remoteFile, err error) {
	var listing struct {
		Commit string       `json:"sha"`
		Files  []remoteFile `json:"siblings"`
	}
	if json.Unmarshal(text, &listing) != nil || !commitPattern.MatchString(listing.Commit) {
		return "", nil, errors.New("the answer is no list of a model's files: check HF_ENDPOINT and any proxy")
	}
	files = map[string]remoteFile{}
	for _, file := range listing.Files {
		files[file.Name] = file
	}
	return listing.Commit, files, nil
}

// Has reports whether the model has a file: offline, whether the cache has it.
func (r *Repo) Has(name string) bool {
	_, listed := r.files[name]
	return listed || r.cached(name)
}

func (r *Repo) cached(name string) bool {
	_, err := os.Stat(filepath.Join(r.Folder, name))
	return err == nil
}

// Fetch brings those of the files that the model has, and that Folder lacks.
func (r *Repo) Fetch(ctx context.Context, names ...string) error {
	for _, name := range names {
		if file, listed := r.files[name]; listed && !r.cached(name) {
			if err := r.fetch(ctx, file); err != nil {
				return cmp.Or(ctx.Err(), fmt.Errorf("downloading %s of %s: %w", name, r.name, err))
			}
		}
	}
	return nil
}
