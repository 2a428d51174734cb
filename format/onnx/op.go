package onnx

import (
	"maps"
	"strings"

	"github.com/nnc-compiler/nnc/ir"
)

// op is one row of the operator table. Checking, lowering and docs/onnx-ops.md all come from it.
type op struct {
	// inputs holds their names. After a name, ? makes it optional, * repeats it,
	// ! says that its value must be known while building, and ~ that only its type is read.
	inputs string
	// attrs holds the attributes' names. "mode=a|b" also gives a string's choices, with the default first.
	attrs string
	since int // the first opset with this meaning, where earlier ones differ
	note  string
	lower func(c *call) *ir.Node
}

type table map[string]*op

var ops = table{}

// Operators with subgraphs reach the table, which therefore cannot be a plain initialiser.
func init() {
	for _, part := range []table{
		elementwiseOps(), activationOps(), valueOps(), randomOps(), shapeOps(), indexOps(), reductionOps(), productOps(),
		windowOps(), normalizationOps(), resizeOps(), recurrentOps(), attentionOps(), lossOps(), controlOps(),
	} {
		maps.Copy(ops, part)
	}
}

type input struct {
	name                                 string
	optional, repeated, static, typeOnly bool
}

// input describes the i-th input. Past the last one, its name is empty.
func (o *op) input(i int) input {
	all := strings.Fields(o.inputs)
	if strings.HasSuffix(o.inputs, "*") {
		i = min(i, len(all)-1)
	}
	if i >= len(all) {
		return input{}
	}
	marked := func(mark string) bool { return strings.Contains(all[i], mark) }
	return input{strings.TrimRight(all[i], "?*!~"), marked("?"), marked("*"), marked("!"), marked("~")}
}

func (o *op) attribute(name string) (choices []string, known bool) {
	for entry := range strings.FieldsSeq(o.attrs) {
		if key, list, limited := strings.Cut(entry, "="); key == name {
			if limited {
				choices = strings.Split(list, "|")
			}
			return choices, true
		}
	}
	return nil, false
}
