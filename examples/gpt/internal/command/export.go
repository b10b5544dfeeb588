package command

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/resume"
	"github.com/octocoral-ml/octocoral/model"
)

// Export writes a model packed, with its tokenizer.
type Export struct {
	Model string `help:"A GPT-2, Llama or Qwen folder, a name on the Hugging Face hub, or an untrained size." required:"" placeholder:"NAME"`
	TokenizerFlag
	Format    string `help:"bf16, fp8 or nvfp4. The last two are for Llama and Qwen." required:"" placeholder:"FORMAT"`
	Out       string `help:"Folder to write." required:"" placeholder:"FOLDER"`
	Head      bool   `help:"Pack the embedding and the head too. Only Octocoral reads such a folder."`
	Overwrite bool   `help:"Replace an earlier model in --out."`
}

type exportResult struct {
	Model      string       `json:"model"`
	Parameters int          `json:"parameters"`
	Format     model.Format `json:"format"`
	Head       bool         `json:"head"`
	Out        string       `json:"out"`
	// Bytes is the size of the weights' file.
	Bytes int64 `json:"bytes"`
}

// Run runs the command.
func (c *Export) Run(ctx context.Context, console *Console) error {
	if err := refuseRanks(); err != nil {
		return err
	}
	options := model.SaveOptions{Format: model.Format(strings.ToLower(strings.TrimSpace(c.Format))), PackHead: c.Head}
	if options.Format != model.BF16 && options.Format != model.FP8 && options.Format != model.NVFP4 {
		return fmt.Errorf("unknown --format %q: use bf16, fp8 or nvfp4", c.Format)
	}
	var notices []string
	source, err := c.find(ctx, c.Model, console, func(format string, args ...any) { notices = append(notices, fmt.Sprintf(format, args...)) })
	if err != nil {
		return err
	}
	if err := options.Check(source.Config); err != nil {
		return err
	}
	if err := c.checkOut(source); err != nil {
		return err
	}
	if err := checkHostMemory(source.Config.Parameters()); err != nil {
		return fmt.Errorf("exporting %s: %w", source.Name, err)
	}
	for _, notice := range append(notices, c.notices(source)...) {
		console.sayf("notice: %s", notice)
	}
	m, err := source.Build(model.BuildOptions{Seed: 1})
	if err != nil {
		return err
	}
	if ctx.Err() != nil {
		return ErrInterrupted
	}
	if err := m.Save(c.Out, options); err != nil {
		return err
	}
	written, err := os.Stat(filepath.Join(c.Out, weightsFile))
	if err != nil {
		return err
	}
	result := exportResult{Model: source.Name, Parameters: source.Config.Parameters(), Format: options.Format, Head: c.Head, Out: c.Out, Bytes: written.Size()}
	return console.result(result, result.write)
}

func (c *Export) checkOut(source model.Source) error {
	switch {
	case c.Out == "":
		return fmt.Errorf("--out is empty: name a folder, such as %s-%s", filepath.Base(source.Name), c.Format)
	case isIn(source, c.Out):
		return fmt.Errorf("%q is the --model folder, whose weights an export would round for good: choose another --out", c.Out)
	case holds(c.Out, resume.FileName):
		return fmt.Errorf("%q holds a run of train: choose another --out", c.Out)
	}
	for _, name := range model.Files() {
		if !c.Overwrite && holds(c.Out, name) {
			return fmt.Errorf("%q already holds %s: choose another --out, or pass --overwrite", c.Out, name)
		}
	}
	return nil
}

func (c *Export) notices(source model.Source) (notices []string) {
	if source.Folder == "" {
		notices = append(notices, source.Name+" is untrained: give --model the folder that train wrote")
	}
	if source.Packing != "" {
		notices = append(notices, fmt.Sprintf("%s is already rounded to %s: an export of the original would be more exact", source.Name, source.Packing))
	}
	if _, err := source.Tokenizer(); err != nil && !source.HasTokenizer() {
		notices = append(notices, source.Name+" has no tokenizer, so the export has none: give --tokenizer")
	}
	if c.Head {
		notices = append(notices, "with --head, only Octocoral reads the export: leave it out for transformers and vLLM")
	}
	return notices
}

func (r exportResult) write(out io.Writer) error {
	_, err := fmt.Fprintf(out, "%s holds %s in %s: %.1f MiB, or %.2f bits a parameter\n",
		r.Out, r.Model, r.Format, float64(r.Bytes)/(1<<20), 8*float64(r.Bytes)/float64(r.Parameters))
	return err
}
