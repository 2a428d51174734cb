package modeljson

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite docs/ops.md")

const opsIntroduction = `# Ops

<!-- Generated from the op table by: go test ./format/modeljson -run OpsPage -update -->

These are the values of a node's "op" in a [model file](format.md). Meaning, defaults, initialisation
and parameter layouts are PyTorch's. Operands broadcast as in NumPy, and a negative axis counts from the end.

An attribute in **bold** is required, and one with no default may be left out. A layer's parameters
are named after its node, as in "fc1.weight", and a further result is read as "node:result".
`

func opsPage() string {
	var page strings.Builder
	page.WriteString(strings.ReplaceAll(opsIntroduction, `"`, "`"))
	code := func(list string) string { return "`" + strings.ReplaceAll(list, ", ", "`, `") + "`" }
	for _, s := range sections {
		fmt.Fprintf(&page, "\n## %s\n\n| Op | Inputs | Attributes | Value |\n|---|---|---|---|\n", s.title)
		for _, o := range s.ops {
			var attrs []string
			for _, a := range o.attrs {
				switch a.fallback {
				case required:
					attrs = append(attrs, "**`"+a.name+"`**")
				case optional:
					attrs = append(attrs, "`"+a.name+"`")
				default:
					attrs = append(attrs, "`"+a.name+"` = "+a.fallback)
				}
			}
			doc := o.doc
			if len(o.results) > 0 {
				doc += " Further results: " + code(strings.Join(o.results, ", ")) + "."
			}
			if o.params != "" {
				doc += " Parameters: " + code(o.params) + "."
			}
			fmt.Fprintf(&page, "| `%s` | %s | %s | %s |\n", o.name, o.inputs, strings.Join(attrs, ", "), doc)
		}
	}
	return page.String()
}

func TestOpsPageIsCurrent(t *testing.T) {
	const path = "../../docs/ops.md"
	if *update {
		if err := os.WriteFile(path, []byte(opsPage()), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(opsPage(), string(page)); diff != "" {
		t.Errorf("docs/ops.md is out of date; run this test with -update (-table +page):\n%s", diff)
	}
}

func TestDefaultsAreOfTheirKind(t *testing.T) {
	for name, o := range opsByName {
		for _, a := range o.attrs {
			if a.fallback == required || a.fallback == optional {
				continue
			}
			if v, err := parseJSON(a.fallback); err != nil || !a.kind.accepts(v) {
				t.Errorf("%s: the default %s of %s is not %s", name, a.fallback, a.name, a.kind.want)
			}
		}
	}
}
