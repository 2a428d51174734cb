package main

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/nnc-compiler/nnc"
)

func TestTokenize(t *testing.T) {
	words, err := parseVocabulary("[UNK]\n[CLS]\n[SEP]\ncafe\n##s\n,\nun\nunder\n##go\n")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]int64{1, 3, 4, 5, 7, 8, 0, 2}, words.tokenize("Cafés,\tundergo unx")); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestPaddingIsLeftOutOfTheMean(t *testing.T) {
	model, err := nnc.Parse("m.json", []byte(`{"nnc": 1, "dims": {"batch": 1, "time": 1},
		"inputs": [{"name": "input_ids", "shape": ["batch", "time"], "dtype": "i64"}], "outputs": ["last_hidden_state"],
		"nodes": [{"name": "last_hidden_state", "op": "embedding", "inputs": ["input_ids"], "num_embeddings": 3, "embedding_dim": 2}]}`))
	if err != nil {
		t.Fatal(err)
	}
	table := nnc.NewTensor([]float32{100, 100, 3, 0, 0, 4}, 3, 2)
	program, err := model.Compile(nnc.Options{Device: nnc.CPU, Weights: nnc.Tensors{"last_hidden_state.weight": table}})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = program.Close() }()
	got, err := embed(t.Context(), program, [][]int64{{1, 2}, {2}})
	if diff := cmp.Diff([][]float64{{0.6, 0.8}, {0, 1}}, got, cmpopts.EquateApprox(0, 1e-9)); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}
