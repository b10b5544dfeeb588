package model

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fakeHub serves a folder as coral/reef, to those who have its token.
type fakeHub struct {
	*httptest.Server
	folder, cache string
	mutex         sync.Mutex
	fetched       []string
	// send, if set, writes the weights in the server's place.
	send func(w http.ResponseWriter, r *http.Request, content []byte)
}

var commit = strings.Repeat("c0", 20)

func startHub(t *testing.T, fixture string) *fakeHub {
	h := &fakeHub{folder: copyOf(t, fixture), cache: t.TempDir()}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/models/coral/reef/revision/main", h.list)
	mux.HandleFunc("GET /coral/reef/resolve/"+commit+"/{name}", h.serve)
	h.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer polyp" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(h.Close)
	for _, name := range []string{"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH"} {
		t.Setenv(name, "")
	}
	t.Setenv("HF_ENDPOINT", h.URL+"/")
	t.Setenv("HF_HOME", h.cache)
	require.NoError(t, os.WriteFile(filepath.Join(h.cache, "token"), []byte("polyp\n"), 0o600))
	return h
}

func (h *fakeHub) list(w http.ResponseWriter, _ *http.Request) {
	entries, _ := os.ReadDir(h.folder)
	var files []any
	for _, entry := range entries {
		content, _ := os.ReadFile(filepath.Join(h.folder, entry.Name()))
		files = append(files, map[string]any{"rfilename": entry.Name(), "lfs": map[string]string{"sha256": fmt.Sprintf("%x", sha256.Sum256(content))}})
	}
	_ = json.NewEncoder(w).Encode(map[string]any{"sha": commit, "siblings": files})
}

func (h *fakeHub) serve(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	h.mutex.Lock()
	h.fetched = append(h.fetched, name)
	send := h.send
	h.mutex.Unlock()
	content, _ := os.ReadFile(filepath.Join(h.folder, name))
	if send != nil && name == weightsFile {
		send(w, r, content)
		return
	}
	_, _ = w.Write(content)
}

func TestAHubNameIsDownloadedOnce(t *testing.T) {
	h := startHub(t, "llama3")
	var progress strings.Builder
	source, err := Find(t.Context(), "coral/reef", FindOptions{Progress: &progress})
	require.NoError(t, err)
	assert.Equal(t, filepath.Join(h.cache, "hub", "models--coral--reef", "snapshots", commit), source.Folder)
	assert.Contains(t, progress.String(), "model-00002-of-00002.safetensors")
	requireLoads(t, load(t, "testdata/llama3"), "coral/reef")
	assert.Equal(t, []string{configFile, indexFile, generationFile, "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"}, h.fetched)

	h.Close()
	var notice string
	_, err = Find(t.Context(), "coral/reef", FindOptions{Notify: func(text string) { notice = text }})
	require.NoError(t, err)
	assert.Contains(t, notice, "taken from its cache")
	t.Setenv("HF_HUB_OFFLINE", "1")
	_, err = find(t, "coral/reef")
	require.NoError(t, err)
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	_, err = find(t, "coral/reef")
	assert.ErrorContains(t, err, "HF_HUB_OFFLINE")
}

func TestTheHubsRefusals(t *testing.T) {
	h := startHub(t, "qwen2")
	for name, want := range map[string]string{"coral/typo": "404", "testdata/typo": "unknown model", "a/b/c": "unknown model", "../reef": "unknown model"} {
		_, err := find(t, name)
		require.ErrorContains(t, err, want)
	}
	editConfig(t, h.folder, "model_type", `"gemma"`)
	_, err := find(t, "coral/reef")
	require.ErrorContains(t, err, "gemma")
	assert.Equal(t, []string{configFile}, h.fetched, "a refused model costs no download")
	t.Setenv("HF_TOKEN", "other")
	_, err = find(t, "coral/gated")
	assert.ErrorContains(t, err, "HF_TOKEN")
}

func TestABrokenDownloadLeavesNothing(t *testing.T) {
	h := startHub(t, "qwen2")
	t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
	for _, want := range []string{"SHA-256", "unexpected EOF", "nothing came", "canceled"} {
		ctx, cancel := context.WithCancel(t.Context())
		h.mutex.Lock()
		h.send = func(w http.ResponseWriter, r *http.Request, content []byte) {
			if want != "SHA-256" {
				w.Header().Set("Content-Length", fmt.Sprint(len(content)))
			}
			_, _ = w.Write(content[:len(content)/2])
			if want == "canceled" {
				cancel()
			}
			if want == "canceled" || want == "nothing came" {
				<-r.Context().Done()
			}
		}
		h.mutex.Unlock()
		_, err := Find(ctx, "coral/reef", FindOptions{})
		cancel()
		require.ErrorContains(t, err, want)
		left, err := filepath.Glob(filepath.Join(h.cache, "hub", "*", "snapshots", commit, "*model*"))
		require.NoError(t, err)
		require.Empty(t, left)
	}
}
