package modeljson

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nnc-compiler/nnc/ir"
)

// documentedCell returns the whole model in the page on recurrences.
func documentedCell(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile("../../docs/recurrences.md")
	if err != nil {
		t.Fatal(err)
	}
	return regexp.MustCompile(`(?ms)^\{$.*?^\}$`).FindString(string(page))
}

func TestScanShapesAndParameters(t *testing.T) {
	text := strings.NewReplacer(`"outputs": ["new"]`, `"position": "t", "outputs": ["new", "t"]`, `"rnn:h"]`, `"rnn:h", "rnn:t"]`).Replace(documentedCell(t))
	m, err := Parse("cell.json", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	g, err := m.Build(ir.Binding{Dims: map[string]int{"batch": 3}})
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]string{}
	for _, out := range g.Outputs {
		got[out.Name] = out.Node.Type.String()
	}
	for _, s := range g.States {
		got[s.Node.Name] = s.Node.Type.String()
	}
	want := map[string]string{
		"rnn": "f32[3,20,16]", "rnn:h": "f32[3,16]", "rnn:t": "i64[20]",
		"rnn.from_x.weight": "f32[16,6]", "rnn.from_x.bias": "f32[16]", "rnn.from_h.weight": "f32[16,16]",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestScanMistakes(t *testing.T) {
	for _, c := range [][3]string{
		{`"steps": ["xt"]`, `"steps": []`, `cell.json:6: node "rnn": "steps" must have one name for each of the 1 inputs`},
		{`"outputs": ["new"]`, `"outputs": []`, `"outputs" is empty`},
		{`"outputs": ["new"]`, `"outputs": ["new", "h"]`, `"h" would name two results`},
		{`"outputs": ["new"]`, `"outputs": ["new:h_n"]`, `has no result "h_n"`},
		{`"outputs": ["new"]`, `"outputs": ["new"], "lengths": "x"`, `must be integers`},
		{`"shape": ["batch", 16], `, ``, `carry "h" needs either "init"`},
		{`"shape": ["batch", 16]`, `"init": "h0"`, `no input, parameter or node is named "h0"`},
		{`"shape": ["batch", 16]`, `"shape": ["bach", 16]`, `did you mean "batch"?`},
		{`"next": "new"`, `"next": "xt"`, `carry "h" starts as f32[8,16], but its next value "xt" is f32[8,6]`},
		{`"inputs": ["both"]`, `"inputs": ["boht"]`, `cell.json:12: node "rnn": no input, parameter or node is named "boht"; did you mean "both"?`},
		{`"inputs": ["both"]`, `"inputs": ["rnn"]`, `cycle: rnn reads rnn`},
		{`"inputs": ["h"]`, `"inputs": ["new"]`, `it is in a cycle`},
		{`"name": "both"`, `"name": "h"`, `the name "h" is already used`},
		{`"out_features": 16}`, `"out_features": 15}`, `node "rnn.both": shapes [8,15] and [8,16] do not broadcast`},
		{`["batch", 20, 6]`, `["batch"]`, `must be [batch, time, ...]`},
		{`["batch", 20, 6]`, `["batch", 0, 6]`, `between 1 and 2^24 steps`},
		{`"op": "tanh", "inputs": ["both"]`, `"op": "gru", "inputs": ["x"], "hidden_size": 2`, `cannot stand inside another scan`},
	} {
		_, err := Parse("cell.json", []byte(strings.Replace(documentedCell(t), c[0], c[1], 1)))
		if err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("with %s: got %v, want %s", c[1], err, c[2])
		}
	}
}
