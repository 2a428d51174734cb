package tensorfile

import (
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nnc-compiler/nnc/ir"
)

// tables all hold the rows 1.5, -2, 3000 and 4, 0.125, 6.
var tables = map[string]string{
	"plain":            "1.5,-2,3000\n4,0.125,6\n",
	"header":           "a,b,c\n1.5,-2,3000\n4,0.125,6",
	"BOM and CRLF":     "\ufeffa,b,c\r\n1.5,-2,3000\r\n4,0.125,6\r\n",
	"CR":               "1.5,-2,3000\r4,0.125,6",
	"UTF-16":           "\xff\xfe" + strings.Join(strings.Split("1.5\t-2\t3000\n4\t0.125\t6", ""), "\x00") + "\x00",
	"Latin-1":          "\xb5m,b,c\n1.5,-2,3000\n4,0.125,6",
	"titles":           "Results, final\nExported,2024,,\n\na,b,c\n1.5,-2,3000\n4,0.125,6",
	"title, no header": "Run 7 of 2024\n1.5,-2,3000\n4,0.125,6",
	"comments":         "# made by \"me; 1;2;3\n1.5,-2,3000\n# half way\n4,0.125,6",
	"empty rows":       "\n,,\n1.5,-2,3000\n  \n,,\n4,0.125,6\n\n",
	"quotes":           "\"a,\"\"1\"\"\",\"b\nb\",c\n\"1.5\", \"-2\",3000\n4,0.125,\"6\"",
	"closing commas":   "a,b,c,\n1.5,-2,3000,\n4,0.125,6,",
	"tabs":             "a a\tb\tc\n1.5\t-2\t3000\n4\t0.125\t6",
	"aligned":          "   a      b     c\n 1.5     -2  3e+3\n   4  0.125 \t  6 ",
	"semicolons":       "a;b;c\n1,5;-2;3000\n4;0,125;6",
	"blanks, commas":   "1,5 -2 3000\n4 0,125 6",
	"quoted commas":    "\"1,5\",-2,3000\n4,\"0,125\",6",
	"grouped":          "1.5,\u22122,\"3,000.00\"\n4,.125,+6",
	"grouped, German":  "1,5;-2;3.000,0\n4;0,125;6",
	"Excel's sep":      "sep=|\n1.5|-2|3000\n4|0.125|6",
	"pandas index":     ",a,b,c\n0,1.5,-2,3000\n1,4,0.125,6",
	"pandas defaults":  ",0,1,2\n0,1.5,-2,3000\n1,4,0.125,6",
}

func TestTablesAsPeopleSaveThem(t *testing.T) {
	for name, text := range tables {
		t.Run(name, func(t *testing.T) {
			got, err := Read("x=" + save(t, "a.csv", text))
			expect(t, named{"x": tensor(ir.F64, ir.Shape{2, 3}, 1.5, -2, 3000, 4, 0.125, 6)}, got, err)
		})
	}
}

func TestColumnsFillInputs(t *testing.T) {
	batch := ir.Dim{Name: "batch"}
	inputs := []ir.Port{
		{Name: "image", DType: ir.U8, Shape: []ir.Dim{batch, {Name: "height"}, {Size: 2}}},
		{Name: "label", DType: ir.I64, Shape: []ir.Dim{batch}},
	}
	image, label := counting(ir.U8, 2, 2, 2), tensor(ir.I64, ir.Shape{2}, 7)
	label.Set(1, ir.Scalar{I: 1<<53 + 1})
	path := save(t, "a.csv", "note,a,b,c,2024,label\n\"big, old\",0,1,2,3,7.0\n,4,5,6,7,9007199254740993\n")
	for spec, want := range map[string]named{
		"image=" + path + ":a..2024":   {"image": image},
		"image=" + path + ":A, 3..4,5": {"image": image},
		"label=" + path + ":label":     {"label": label},
		path:                           {"label": label},
	} {
		got, err := Read(spec, inputs...)
		expect(t, want, got, err)
	}
	got, err := Read("label="+save(t, "b.txt", "# a b\n1 2\n3 4")+":b", inputs...)
	expect(t, named{"label": tensor(ir.I64, ir.Shape{2}, 2, 4)}, got, err)
}

func TestWrittenTablesReadBack(t *testing.T) {
	want := named{
		"p, q": tensor(ir.F32, ir.Shape{2, 2}, 0.1, math.Inf(1), -1e-20, 1.0/3),
		"flag": tensor(ir.Bool, ir.Shape{2}, 1, 0),
	}
	inputs := []ir.Port{{Name: "p, q", Shape: []ir.Dim{{Size: 2}, {Size: 2}}}, {Name: "flag", DType: ir.Bool, Shape: []ir.Dim{{Size: 2}}}}
	for _, name := range []string{"a.csv", "a.tsv"} {
		path := filepath.Join(t.TempDir(), name)
		if err := Write(path, want); err != nil {
			t.Fatal(err)
		}
		got, err := Read(path, inputs...)
		expect(t, want, got, err)
	}
}

func TestDoubtfulTablesAreRefused(t *testing.T) {
	input := ir.Port{Name: "x", DType: ir.F32, Shape: []ir.Dim{{Name: "batch"}, {Size: 2}}}
	for _, c := range []struct{ text, columns, want string }{
		{"a,b\n1,2\n3,\n", "", "line 3, column 2 (b): the value is missing"},
		{"a,b\nNA,NA\n1,2\n", "", "line 2, column 1 (a): the value is missing"},
		{"1,2\n#N/A,3\n", "", "line 2, column 1: the value is missing"},
		{"l,2\n3,4\n", "", `line 1, column 1: "l" is not a number`},
		{"1,2\n3,4\n5,6,7\n", "", "line 3 has 3 values"},
		{"1,2\nTotal,3\n", "", `line 2, column 1: "Total" is not a number`},
		{"x,1,2\nTotal,1,2\n", ":2..3", `line 2, column 1: "Total" may mark a row of totals`},
		{"1\t2\n1,234\t5\n", "", "line 2, column 1: the comma in \"1,234\" may mark decimals or thousands"},
		{"1,5;2\n1.234;5\n", "", `line 2, column 1: "1.234" does not fit the decimal mark`},
		{"0,1\n0.5,1.5\n", "", "line 1 counts 0, 1"},
		{"1,2\n\"3,4\n", "", "line 2: a quote opens"},
		{"1,2,3\n", "", "takes 2 values a row, not 3"},
		{"a,b\n", "", "no rows of numbers"},
		{"width,b\n1,2\n", ":widht,b", `did you mean "width"?`},
		{"a,a\n1,2\n", ":a,2", `two columns are named "a"`},
		{"1,2\n", ":0..1", "numbered 1 to 2"},
	} {
		_, err := Read("x="+save(t, "a.csv", c.text)+c.columns, input)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %s", c.text, err, c.want)
		}
	}
}
