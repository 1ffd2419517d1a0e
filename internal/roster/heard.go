package roster

import (
	"context"
	"maps"
	"slices"
	"time"
)

// Commit is one that a watch on the backend has reported. A nil change deletes.
type Commit struct {
	// Before is the revision that it has replaced.
	Before, Revision int64
	Changes          map[string][]byte
}

const (
	// mostHeard is the number of commits that are kept for a Store that is behind.
	mostHeard = 256
	// hearingLag is how long a commit may take to be reported, once a read has shown that there is one.
	hearingLag = 250 * time.Millisecond
)

// Hear lets the Store catch up by what has changed. It reads the whole roster only if it has missed a commit.
func (s *Store) Hear(commit Commit) {
	s.heard.Update(func(earlier []Commit) []Commit {
		return append(slices.Clip(earlier[max(0, len(earlier)+1-mostHeard):]), commit)
	})
}

// changesSince returns the sum of the commits from one revision up to at least another, or false if they have not all been heard.
func (s *Store) changesSince(ctx context.Context, from, to int64) (sum Commit, whole bool) {
	if s.heard.Get() == nil {
		return sum, false
	}
	ctx, cancel := context.WithTimeout(ctx, hearingLag)
	defer cancel()
	commits, _ := s.heard.Await(ctx, func(commits []Commit) bool { return commits[len(commits)-1].Revision >= to })
	sum = Commit{Before: from, Revision: from, Changes: map[string][]byte{}}
	for _, commit := range commits {
		if commit.Before == sum.Revision && commit.Revision > sum.Revision {
			maps.Copy(sum.Changes, commit.Changes)
			sum.Revision = commit.Revision
		}
	}
	return sum, from < to && sum.Revision >= to
}
