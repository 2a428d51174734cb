package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nnc-compiler/nnc"
)

// The tests of codegen/golang build and run what is written.
func TestCompileToGo(t *testing.T) {
	dir, weights := filepath.Join(t.TempDir(), "My-Model"), cases+"core_mlp/weights.safetensors"
	status, _, stderr := call("compile", mlp, "--target", "go", "-o", dir)
	if status != exitDone || !strings.Contains(stderr, "no weights given") {
		t.Errorf("without weights it exited with %d:\n%s", status, stderr)
	}
	succeed(t, "compile", mlp, "--target", "go", "--weights", weights, "-o", dir)
	read := func(name string) string { return string(must(os.ReadFile(filepath.Join(dir, name)))(t)) }
	for name, want := range map[string]string{
		"model.go":      "\npackage mymodel\n",
		"model_test.go": "func TestMatchesTheReferenceAtBatch12(",
		"weights.bin":   string(must(nnc.ReadTensors(weights))(t)["fc2.weight"].Data),
	} {
		if !strings.Contains(read(name), want) {
			t.Errorf("%s lacks %.60q", name, want)
		}
	}
}

func TestCompileToGoRefusesFlagsForTheGPU(t *testing.T) {
	for _, flag := range []string{"--mode=train", "--arch=sm_90", "--precision=tf32", "--device=cuda"} {
		status, _, stderr := call("compile", mlp, "--target", "go", flag)
		if diff := cmp.Diff(exitUsage, status); diff != "" || !strings.Contains(stderr, "leave out") {
			t.Errorf("%s: %s%s", flag, diff, stderr)
		}
	}
}
