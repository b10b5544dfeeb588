package study

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/recipe"
	"github.com/octocoral-ml/octocoral/study/internal/folder"
)

// ErrInterrupted is in the error of a study whose context ended. What ran until then is kept.
var ErrInterrupted = errors.New("interrupted")

// Compare runs each recipe with each seed, unless Options.Resume finds that the run has ended.
// Before those, it goes on with any other run that has a checkpoint. The report is of all the
// folder's runs, named by this call or not.
//
// A run that diverges is a result, and no error. After an error, such as [ErrInterrupted],
// there is still a report if there is any run.
func Compare(ctx context.Context, options Options) (_ *Report, err error) {
	s, err := newSession(options)
	if err != nil {
		return nil, err
	}
	defer func() { err = s.close(err) }()
	c := &comparison{session: s}
	// Every rank looks before rank 0 can write.
	stopped, unreadable := c.stoppedRuns()
	if err := s.open(c.admit); err != nil {
		return nil, err
	}
	if err := s.Group.Check(unreadable); err != nil {
		return nil, err
	}
	err = c.runAll(ctx, append(stopped, c.asked()...))
	var result *Report
	var unsaved error
	sound := err == nil || errors.Is(err, ErrInterrupted)
	if s.Group.Rank() == 0 && len(c.runs) > 0 {
		result, unsaved = c.conclude(sound)
	}
	if !sound {
		return result, err
	}
	return result, cmp.Or(s.Group.Check(unsaved), err)
}

// Request is what one call of [Compare] asked for: Recipes, Seed and Seeds, as in its options.
type Request = folder.Request

// Latest returns the latest request of the study in a folder, so that a program can go on with that.
// It is zero if the folder holds none.
func Latest(path string) (Request, error) {
	study, err := folder.Peek(path)
	return study.Latest, err
}

// comparison is a call of Compare. Only rank 0 knows the study, and the runs of earlier calls.
type comparison struct {
	*session
	study folder.Study
	runs  []Run
	// names has what the study calls each plan.
	names map[string]string
	// begun says that the folder is this call's: it has its study.json, and the curves of its runs alone.
	begun bool
}

// asked returns this call's runs seed by seed, so that what an interruption leaves is paired.
func (c *comparison) asked() (jobs []Job) {
	for i := range uint64(c.Seeds) {
		for _, plan := range c.plans {
			jobs = append(jobs, Job{Plan: plan, Seed: c.Seed + i})
		}
	}
	return jobs
}

func (c *comparison) runAll(ctx context.Context, jobs []Job) error {
	for _, job := range jobs {
		if err := c.runOne(ctx, job.Plan, job.Seed); errors.Is(err, ErrInterrupted) {
			return err
		} else if err != nil {
			return fmt.Errorf("%s: %w", job.Plan, err)
		}
	}
	return nil
}

func (c *comparison) runOne(ctx context.Context, plan recipe.Plan, seed uint64) (err error) {
	name, path := cmp.Or(c.names[plan.String()], plan.String()), folder.CheckpointPath(c.Folder, plan.ID(), seed)
	at, saved := c.indexOf(name, seed), false
	if c.folder != nil && c.Resume {
		_, err := os.Lstat(path)
		saved = err == nil
	}
	votes, err := c.anyRank(at >= 0 && c.runs[at].Status != Interrupted, saved, ctx.Err() != nil)
	ended, saved, stop := votes[0], votes[1], votes[2]
	switch {
	case err != nil:
		return err
	case ended && saved: // a kill came just after its result
		return c.onFirstRank(func() error { return c.folder.RemoveCheckpoint(plan.ID(), seed) })
	case ended:
		return nil
	case stop:
		return ErrInterrupted
	}
	r := runner{session: c.session, job: Job{Plan: plan, Seed: seed}, log: c.newLog(name, seed, c.beginRun)}
	if c.keeps {
		r.savesAt = func(status Status) bool { return status == Interrupted }
		r.write = func(p progress, tensors []checkpoint.Tensor, metadata map[string]string) error {
			return cmp.Or(c.folder.PrepareCheckpoints(), writeCheckpoint(path, r.job, p, tensors, metadata))
		}
	}
	if saved {
		if r.job.Checkpoint, r.from, err = openCheckpoint(path, c.Steps); err == nil {
			defer r.job.Checkpoint.Close()
		}
		if err = c.Group.Check(err); err != nil {
			return err
		}
		r.log.say("resuming after step %d", len(r.from.History))
	} else if at >= 0 {
		r.log.say("has no checkpoint, so it begins again")
	}
	run, err := r.run(ctx)
	if err != nil {
		return err
	} else if run.Steps == 0 {
		return ErrInterrupted
	}
	if err := c.onFirstRank(func() error { return c.keep(run, plan.ID()) }); err != nil {
		return err
	}
	if run.Status == Diverged {
		r.log.say("%s", run.Error)
	}
	return c.interruption(run)
}

func (s *session) interruption(run Run) error {
	switch {
	case run.Status != Interrupted:
		return nil
	case !s.keeps:
		return fmt.Errorf("%w after step %d of %s", ErrInterrupted, run.Steps, run.Recipe)
	}
	return fmt.Errorf("%w after step %d of %s: what ran until then is saved, and Options.Resume goes on", ErrInterrupted, run.Steps, run.Recipe)
}

func (c *comparison) indexOf(recipe string, seed uint64) int {
	return slices.IndexFunc(c.runs, func(r Run) bool { return r.Seed == seed && r.Recipe == recipe })
}

// begin makes the folder this call's.
func (c *comparison) begin() error {
	if c.Overwrite && !c.begun {
		if err := c.folder.Clear(slices.Concat(folder.ComparisonFiles, c.Files)...); err != nil {
			return err
		}
	}
	c.begun = true
	if err := c.folder.WriteStudy(c.study); err != nil {
		return err
	}
	return c.folder.SetCurves(c.runs)
}

// beginRun takes back the result of a run that was interrupted, before it replaces that run's curves.
func (c *comparison) beginRun(run Run) (err error) {
	at := c.indexOf(run.Recipe, run.Seed)
	if at >= 0 {
		c.runs = slices.Delete(c.runs, at, at+1)
		err = c.folder.WriteResults(c.runs)
	}
	if err == nil && (at >= 0 || !c.begun) {
		err = c.begin()
	}
	if err != nil {
		return err
	}
	return c.folder.Record(run.History...)
}

// keep adds a run to the results. Its curves go first, and its checkpoint only once it is there.
func (c *comparison) keep(run Run, identity string) error {
	c.runs = append(c.runs, run)
	if c.study.Sort(c.runs); c.folder == nil {
		return nil
	}
	if err := c.folder.EndCurves(run); err != nil {
		return err
	}
	if err := c.folder.WriteResults(c.runs); err != nil || run.Status == Interrupted {
		return err
	}
	return c.folder.RemoveCheckpoint(identity, run.Seed)
}

// conclude reports on the runs. Unless one has failed, it also puts the files in the order of one unbroken call.
func (c *comparison) conclude(sound bool) (*Report, error) {
	result := newReport(c.Folder, c.study, c.runs)
	if c.folder == nil || !sound && !c.begun {
		return result, nil
	}
	if sound {
		if err := cmp.Or(c.begin(), c.folder.WriteResults(c.runs)); err != nil {
			return result, err
		}
	}
	return result, result.save(c.folder)
}
