// Whole models are held to PyTorch in package passes, and views to SourceIndex in package ir.
package ref_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/runtime"
	"github.com/nnc-compiler/nnc/runtime/ref"
)

type node = *ir.Node

func vector(dtype ir.DType, values ...float64) *ir.Tensor {
	t := ir.NewTensor(dtype, len(values))
	for i, v := range values {
		t.SetFloat(i, v)
	}
	return t
}

func floats(t *ir.Tensor) []float64 {
	values := make([]float64, t.Shape.Len())
	for i := range values {
		values[i] = t.Float(i)
	}
	return values
}

func graph(t *testing.T, build func(b *ir.Builder) node) *ir.Graph {
	t.Helper()
	b := ir.NewBuilder()
	b.Output("y", build(b.Named("n")))
	g, err := b.Finish()
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func evaluate(t *testing.T, build func(b *ir.Builder) node) []float64 {
	t.Helper()
	outputs, _, err := ref.Eval(graph(t, build), nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	return floats(outputs[0])
}

func TestValuesByHand(t *testing.T) {
	cancelling := func(b *ir.Builder) node { return b.Const(vector(ir.F32, 1e8, 1, -1e8)) }
	for name, c := range map[string]struct {
		build func(b *ir.Builder) node
		want  []float64
	}{
		"sums in float64": {func(b *ir.Builder) node { return b.Reduce(ir.OpAdd, cancelling(b), 0) }, []float64{1}},
		"products in float64": {func(b *ir.Builder) node {
			return b.Dot(cancelling(b), []int{0}, b.Full(ir.F32, 1, 3), []int{0}, nil)
		}, []float64{1}},
		"scatters in float64": {func(b *ir.Builder) node { return b.ScatterAdd(cancelling(b), b.Full(ir.I64, 1, 3), 0, 2) }, []float64{0, 1}},
		"no fused multiply-add": {func(b *ir.Builder) node {
			x := b.Scalar(ir.F32, 1+0x1p-12)
			return b.Add(b.Mul(x, x), b.Scalar(ir.F32, -(1+0x1p-11)))
		}, []float64{0}},
		"no fused multiply-add in a product": {func(b *ir.Builder) node {
			return b.Dot(b.Const(vector(ir.F64, -1, 1+0x1p-30)), []int{0}, b.Const(vector(ir.F64, 1+0x1p-29, 1+0x1p-30)), []int{0}, nil)
		}, []float64{0}},
		"integer sums wrap": {func(b *ir.Builder) node { return b.Reduce(ir.OpAdd, b.Full(ir.I8, 100, 2), 0) }, []float64{-56}},
		"NaN is the maximum": {func(b *ir.Builder) node {
			return b.Reduce(ir.OpMax, b.Const(vector(ir.F16, 1, math.NaN(), 2)), 0)
		}, []float64{math.NaN()}},
		"empty sum": {func(b *ir.Builder) node {
			return b.Dot(b.Full(ir.F32, 1, 2, 0), []int{0, 1}, b.Full(ir.F32, 1, 0), []int{1}, []int{0})
		}, []float64{0, 0}},
		"reverse scan keeps positions": {func(b *ir.Builder) node {
			loop := ir.Loop{Length: 3, Reverse: true, Carries: []node{b.Scalar(ir.I64, 0)}, Sequences: []node{b.Const(vector(ir.I64, 100, 20, 3))}}
			last, stacked := b.Scan(loop, func(b *ir.Builder, position node, carries, steps []node) (next, outputs []node) {
				sum := b.Add(carries[0], steps[0])
				return []node{sum}, []node{sum, position}
			})
			return b.Concat(0, stacked[0], stacked[1], b.Reshape(last[0], 1))
		}, []float64{123, 23, 3, 0, 1, 2, 123}},
	} {
		if diff := cmp.Diff(c.want, evaluate(t, c.build), cmpopts.EquateNaNs()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

// The sizes are ragged, and some are large enough to be split among threads.
func TestDotIsASumOfProducts(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	for trial := range 60 {
		dtype := []ir.DType{ir.F32, ir.F64, ir.I32, ir.U8}[trial%4]
		extents := ir.Shape{1 + r.IntN(3), 1 + r.IntN(40), 1 + r.IntN(40), 1 + r.IntN(50), 1 + r.IntN(3)} // batch, row, column and two summed
		operand := func(b *ir.Builder, lacks int) (spread, packed node, labels []int) {
			values := ir.NewTensor(dtype, extents.With(lacks, 1)...)
			for i := range values.Shape.Len() {
				values.SetFloat(i, float64(r.IntN(9)))
			}
			spread = b.Const(values)
			order, shape := r.Perm(len(extents)), ir.Shape{}
			for _, label := range order {
				if label != lacks {
					labels, shape = append(labels, label), append(shape, extents[label])
				}
			}
			return spread, b.Reshape(b.Permute(spread, order...), shape...), labels
		}
		differences := evaluate(t, func(b *ir.Builder) node {
			left, x, xLabels := operand(b, 2)
			right, y, yLabels := operand(b, 1)
			order := r.Perm(3)
			want := b.Permute(b.Reshape(b.Reduce(ir.OpAdd, b.Mul(left, right), 3, 4), extents[:3]...), order...)
			return b.Sub(b.Dot(x, xLabels, y, yLabels, order), want)
		})
		if at := slices.IndexFunc(differences, func(d float64) bool { return d != 0 }); at >= 0 {
			t.Errorf("%v%v: element %d is off by %v", dtype, extents, at, differences[at])
		}
	}
}

func TestEvalRefusals(t *testing.T) {
	g := graph(t, func(b *ir.Builder) node { return b.Input("x", ir.F32, 2) })
	huge := graph(t, func(b *ir.Builder) node { return b.Full(ir.F64, 1, 1<<40) })
	for _, c := range []struct {
		g      *ir.Graph
		inputs []*ir.Tensor
		want   string
	}{
		{g, nil, "takes 1 inputs and 0 states"},
		{g, []*ir.Tensor{nil}, `input "x" must be a tensor of f32[2]`},
		{g, []*ir.Tensor{vector(ir.F64, 1, 2)}, `input "x" must be a tensor of f32[2]`},
		{huge, nil, `node "n": out of host memory`},
	} {
		if _, _, err := ref.Eval(c.g, c.inputs, nil); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error with %q", err, c.want)
		}
	}
}

func TestDeviceSwapsStateAndSurvivesAFault(t *testing.T) {
	g := graph(t, func(b *ir.Builder) node {
		first, second := b.Param("first", ir.Init{}, ir.F32, 2), b.Param("second", ir.Init{}, ir.F32, 2)
		b.Update(first, second)
		b.Update(second, first)
		return b.Gather(first, b.Input("at", ir.I64, 1), 0)
	})
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	device := ref.Open()
	memory, err := device.Alloc(4 * kernel.Alignment)
	must(err)
	program, err := device.Load(&kernel.Plan{Graph: g})
	must(err)
	var spans []runtime.Span
	for i := range 4 {
		spans = append(spans, runtime.Span{Memory: memory, Offset: i * kernel.Alignment})
	}
	step, err := device.Record(runtime.Call{Program: program, Inputs: spans[:1], Outputs: spans[1:2], States: spans[2:]})
	must(err)
	must(device.Upload(spans[2], vector(ir.F32, 1, 2).Data))
	must(device.Upload(spans[3], vector(ir.F32, 3, 4).Data))
	var got []any
	for _, at := range []float64{1, 2, 0, 1} {
		y := vector(ir.F32, 0)
		must(device.Upload(spans[0], vector(ir.I64, at).Data))
		must(step.Launch())
		must(device.Download(y.Data, spans[1]))
		if err := runtime.Sync(device); err != nil {
			got = append(got, err.Error())
		} else {
			got = append(got, y.Float(0))
		}
	}
	if diff := cmp.Diff([]any{2.0, `node "n": index 2 is out of range; it must be from 0 to 1`, 1.0, 4.0}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	must(device.Close())
}
