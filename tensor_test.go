package nnc_test

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nnc-compiler/nnc"
)

func TestParseTensorsReadsWhatAFileHolds(t *testing.T) {
	const path = "testdata/cases/core_mlp/inputs.safetensors"
	data, want := must(os.ReadFile(path))(t), must(nnc.ReadTensors(path))(t)
	if diff := cmp.Diff(want, must(nnc.ParseTensors(data))(t)); diff != "" || len(want) == 0 {
		t.Errorf("the file has %d tensors (-file +bytes):\n%s", len(want), diff)
	}
	_, err := nnc.ParseTensors(data[:len(data)/2])
	wantError(t, err, "safetensors data")
}
