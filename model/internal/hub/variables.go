package hub

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The variables below, and their defaults, are huggingface_hub's.

func endpoint() string {
	return strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/")
}

func offline() bool {
	value := cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE"))
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}

func home() (string, error) {
	if folder := os.Getenv("HF_HOME"); folder != "" {
		return expand(folder)
	}
	return expand(filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface"))
}

func cacheFolder() (string, error) {
	if folder := cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE")); folder != "" {
		return expand(folder)
	}
	folder, err := home()
	return filepath.Join(folder, "hub"), err
}

func expand(path string) (string, error) {
	rest, ok := strings.CutPrefix(filepath.ToSlash(path), "~/")
	if !ok {
		return path, nil
	}
	user, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("the hub's cache has no place (%w): set HF_HOME", err)
	}
	return filepath.Join(user, rest), nil
}

// token is HF_TOKEN, or else the one that `hf auth login` saved.
func token() string {
	if value := os.Getenv("HF_TOKEN"); value != "" {
		return strings.TrimSpace(value)
	}
	folder, err := home()
	if err != nil {
		return ""
	}
	saved, _ := os.ReadFile(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(folder, "token"))) // most users have none
	return strings.TrimSpace(string(saved))
}

// stallTimeout is how long a download may go without a byte.
func stallTimeout() time.Duration {
	if seconds, err := strconv.ParseUint(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT"), 10, 31); err == nil && seconds > 0 {
		return time.Duration(seconds) * time.Second
	}
	return time.Minute
}
