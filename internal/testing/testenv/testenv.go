// Package testenv holds what the tests of several packages share: missing tools and errors.
package testenv

import (
	"os"
	"testing"
)

// Need skips the test if missing is not nil. In CI, which installs every tool, it fails the test instead.
func Need(t testing.TB, missing error) {
	t.Helper()
	switch {
	case missing == nil:
	case os.Getenv("CI") == "true":
		t.Fatalf("CI must have this: %v", missing)
	default:
		t.Skip(missing)
	}
}

// RaceDetector says that it is on. It makes sync.Pool drop what purego keeps there, so calls of the driver allocate.
var RaceDetector bool
