package command

import "github.com/octocoral-ml/octocoral/study"

// Report makes a comparison's tables, plots and page again from its files.
type Report struct {
	Folder string `arg:"" help:"The folder that compare wrote."`
	BaselineFlag
}

// Run runs the command.
func (c *Report) Run(console *Console) error {
	if err := refuseRanks(); err != nil {
		return err
	}
	report, err := study.Rebuild(c.Folder, study.RebuildOptions{Baseline: c.Baseline})
	if report == nil {
		return withFlags(err)
	}
	// Figures that could not be saved are still worth printing.
	unprinted := console.report(report, report)
	if err != nil {
		return withFlags(err)
	}
	console.sayf("The results are in %s", report.Folder)
	return unprinted
}
