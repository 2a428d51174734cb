// Package testenv decides what a test does when a tool that it needs is missing.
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
