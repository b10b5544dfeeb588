package command

import "github.com/octocoral-ml/octocoral/examples/gpt/internal/data"

// dataOptions say how this command's model and flags turn files into tokens.
func (s *setup) dataOptions() data.Options {
	return data.Options{Vocabulary: s.source.Config.Vocabulary, Notify: s.notify}
}
