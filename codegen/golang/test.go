package golang

import (
	"fmt"
	"slices"

	"github.com/dave/jennifer/jen"

	"github.com/nnc-compiler/nnc/ir"
)

// testBytes bounds the inputs and outputs of a test case that is not needed for the test to mean something.
const testBytes = 1 << 20

// tolerances are parts of the largest expected value in a tensor.
var tolerances = map[ir.DType]float64{ir.F64: 1e-10, ir.F32: 1e-4, ir.F16: 4e-3, ir.BF16: 3e-2}

// test returns model_test.go, and the data that it embeds.
func (g *generator) test(f *file) (text, data []byte, err error) {
	batches := []int{0}
	if g.free != "" {
		batches = []int{1, 3}
		if size := g.size(); size > 0 && !slices.Contains(batches, size) {
			batches = append(batches, size)
		}
	}
	source := newSource(g.Package)
	source.Comment("//go:embed " + referenceFile)
	source.Var().Id("reference").Index().Byte()
	for i, batch := range batches {
		graph, err := g.build(batch)
		if err != nil {
			return nil, nil, err
		}
		if i == 2 && portBytes(graph) > testBytes {
			break
		}
		inputs, outputs, err := g.Reference(graph, g.states(graph))
		if err != nil {
			return nil, nil, fmt.Errorf("computing the values for the generated test: %w", err)
		}
		embed := func(t *ir.Tensor) *jen.Statement {
			data = append(data, t.Data...)
			return decode("reference", t.DType, len(data)-len(t.Data), t.Shape.Len())
		}
		name := "TestMatchesTheReference"
		if g.free != "" {
			name += fmt.Sprint("AtBatch", batch)
		}
		source.Line().Func().Id(name).Params(jen.Id("t").Op("*").Qual("testing", "T")).BlockFunc(func(body *jen.Group) {
			body.Id("m").Op(":=").Id("Model").ValuesFunc(func(fields *jen.Group) {
				if f.draws {
					fields.Id("Seed").Op(":").Id(fmt.Sprint(g.Seed))
				}
			})
			body.List(jen.Id("out"), jen.Err()).Op(":=").Id("m").Dot("Run").Call(jen.Id("Inputs").BlockFunc(func(fields *jen.Group) {
				for slot, t := range inputs {
					fields.Id(f.inputs[slot]).Op(":").Add(embed(t)).Op(",")
				}
			}))
			body.If(jen.Err().Op("!=").Nil()).Block(jen.Id("t").Dot("Fatal").Call(jen.Err()))
			for slot, t := range outputs {
				body.Add(comparison(f.outputs[slot], t.DType, embed(t)))
			}
		})
	}
	text, err = renderSource(source)
	return text, data, err
}

func comparison(field string, d ir.DType, want *jen.Statement) jen.Code {
	got := jen.Id("out").Dot(field)
	diff := support("Diff").Call(want, got)
	if d.IsFloat() {
		if isHalf(d) {
			widened := func(x jen.Code) *jen.Statement {
				return support("Widen").Call(x, support(map[ir.DType]string{ir.BF16: "FromBF16", ir.F16: "FromF16"}[d]))
			}
			want, got = widened(want), widened(got)
		}
		diff = support("DiffWithin").Call(want, got, jen.Lit(tolerances[d]))
	}
	return jen.If(jen.Id("diff").Op(":=").Add(diff), jen.Id("diff").Op("!=").Lit("")).Block(jen.Id("t").Dot("Error").Call(jen.Lit(field+":"), jen.Id("diff")))
}

func portBytes(g *ir.Graph) int {
	total := 0
	for _, n := range slices.Concat(g.Inputs, g.Roots()) {
		total += n.Bytes()
	}
	return total
}

// states returns what a new Model with the test's seed starts from.
func (g *generator) states(graph *ir.Graph) []*ir.Tensor {
	states := make([]*ir.Tensor, len(graph.States))
	for i, s := range graph.States {
		if states[i] = g.weights[s.Node.Name]; isCounter(s) {
			states[i] = ir.NewTensor(ir.I64)
		}
		if s.Node.Name == ir.SeedState {
			states[i].Set(0, ir.Scalar{I: g.Seed})
		}
	}
	return states
}
