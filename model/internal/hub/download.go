package hub

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// statusError is an answer other than the one asked for.
type statusError struct{ code int }

// final is false for a fault that may pass.
func (e *statusError) final() bool { return e.code < 500 && e.code != http.StatusTooManyRequests }

func (e *statusError) Error() string {
	advice := "try again later"
	if e.final() {
		advice = "check the name; a private or gated model needs its terms accepted, and HF_TOKEN"
	}
	return fmt.Sprintf("the hub answers %d %s: %s", e.code, http.StatusText(e.code), advice)
}

// get follows redirects, on which Go's client keeps the token from any other domain.
func get(ctx context.Context, path string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, endpoint()+path, nil)
	if err != nil {
		return nil, err
	}
	if token := token(); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
	if err == nil && response.StatusCode != http.StatusOK {
		return nil, errors.Join(&statusError{response.StatusCode}, response.Body.Close())
	}
	return response, err
}

func (r *Repo) fetch(ctx context.Context, file remoteFile) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	patience := stallTimeout()
	stall := time.AfterFunc(patience, func() { cancel(fmt.Errorf("nothing came for %v (HF_HUB_DOWNLOAD_TIMEOUT): try again", patience)) })
	defer stall.Stop()
	response, err := get(ctx, "/"+r.name+"/resolve/"+r.commit+"/"+url.PathEscape(file.Name))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	bar := r.newBar(file.Name, response.ContentLength)
	defer func() { _ = bar.Clear() }() // no download should fail for want of a display
	return save(filepath.Join(r.Folder, file.Name), io.TeeReader(response.Body, watcher(func(n int) {
		stall.Reset(patience)
		_ = bar.Add(n)
	})), file.LFS.SHA256)
}

// watcher is told the size of each write.
type watcher func(bytes int)

func (w watcher) Write(p []byte) (int, error) {
	w(len(p))
	return len(p), nil
}

// newBar draws on a terminal. A log gets one line.
func (r *Repo) newBar(name string, bytes int64) *progressbar.ProgressBar {
	out := io.Discard
	if r.progress != nil {
		fmt.Fprintf(r.progress, "downloading %s of %s\n", name, r.name)
	}
	if file, ok := r.progress.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		out = file
	}
	return progressbar.NewOptions64(cmp.Or(bytes, -1), progressbar.OptionSetWriter(out), progressbar.OptionShowBytes(true), progressbar.OptionShowCount(),
		progressbar.OptionSetWidth(20), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
}

// save leaves path whole or as it was, however many processes fetch it at once. sum is its SHA-256, or "".
func save(path string, content io.Reader, sum string) error {
	file, err := os.Create(filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+"."+rand.Text()+".incomplete"))
	if err != nil {
		return err
	}
	digest := sha256.New()
	_, err = io.Copy(io.MultiWriter(file, digest), content)
	if err = cmp.Or(err, file.Sync(), file.Close()); err == nil && sum != "" && hex.EncodeToString(digest.Sum(nil)) != sum {
		err = errors.New("it arrived damaged, as its SHA-256 differs from the hub's: try again")
	}
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return nil
}
