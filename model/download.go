package model

import (
	"context"
	"fmt"

	"github.com/octocoral-ml/octocoral/model/internal/hub"
	"github.com/octocoral-ml/octocoral/tokenizer"
)

func openRepo(ctx context.Context, name string, options FindOptions) (*hub.Repo, error) {
	repo, err := hub.Open(ctx, name, options.Progress)
	if err != nil {
		return nil, fmt.Errorf("%q is no folder, and %w", name, err)
	}
	if repo.Unreachable != nil {
		options.notify("the hub cannot be reached (%v), so %s is taken from its cache", repo.Unreachable, name)
	}
	return repo, nil
}

// download returns the model's folder in the hub's cache.
func download(ctx context.Context, name string, options FindOptions) (folder string, err error) {
	repo, err := openRepo(ctx, name, options)
	if err != nil {
		return "", err
	}
	// A model that will be refused should not cost its gigabytes first.
	if err := repo.Fetch(ctx, configFile); err != nil {
		return "", err
	}
	if err := (&Source{Folder: repo.Folder}).readSettings(FindOptions{}); err != nil {
		return "", err
	}
	weights := []string{weightsFile}
	if !repo.Has(weightsFile) && repo.Has(indexFile) {
		if err := repo.Fetch(ctx, indexFile); err != nil {
			return "", err
		}
		if weights, err = readIndex(repo.Folder); err != nil {
			return "", err
		}
	}
	return repo.Folder, repo.Fetch(ctx, append(vocabularyFiles(), weights...)...)
}

// downloadTokenizer is download for a tokenizer alone.
func downloadTokenizer(ctx context.Context, name string, options FindOptions) (folder string, err error) {
	repo, err := openRepo(ctx, name, options)
	if err != nil {
		return "", err
	}
	return repo.Folder, repo.Fetch(ctx, tokenizer.Files()...)
}
