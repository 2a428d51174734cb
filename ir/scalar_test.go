package ir_test

import (
	"math"
	"testing"

	"github.com/nnc-compiler/nnc/ir"
)

func TestScalarEdges(t *testing.T) {
	f, i := func(x float64) ir.Scalar { return ir.Scalar{F: x} }, func(x int64) ir.Scalar { return ir.Scalar{I: x} }
	for _, c := range []struct {
		op              ir.Op
		result, operand ir.DType
		args            []ir.Scalar
		want            string
	}{
		{ir.OpAdd, ir.I8, ir.I8, []ir.Scalar{i(127), i(1)}, "-128"},
		{ir.OpSub, ir.U8, ir.U8, []ir.Scalar{i(0), i(1)}, "255"},
		{ir.OpDiv, ir.I32, ir.I32, []ir.Scalar{i(-7), i(2)}, "-3"},
		{ir.OpDiv, ir.I32, ir.I32, []ir.Scalar{i(7), i(0)}, "0"},
		{ir.OpDiv, ir.U64, ir.U64, []ir.Scalar{i(-1), i(2)}, "9223372036854775807"},
		{ir.OpRem, ir.I64, ir.I64, []ir.Scalar{i(-7), i(2)}, "-1"},
		{ir.OpPow, ir.I64, ir.I64, []ir.Scalar{i(-1), i(-3)}, "-1"},
		{ir.OpPow, ir.I64, ir.I64, []ir.Scalar{i(2), i(-1)}, "0"},
		{ir.OpLt, ir.Bool, ir.U64, []ir.Scalar{i(1), i(-1)}, "true"},
		{ir.OpNot, ir.Bool, ir.Bool, []ir.Scalar{i(1)}, "false"},
		{ir.OpShr, ir.I16, ir.I16, []ir.Scalar{i(-8), i(99)}, "-1"},
		{ir.OpMax, ir.F32, ir.F32, []ir.Scalar{f(math.NaN()), f(1)}, "NaN"},
		{ir.OpRelu, ir.F32, ir.F32, []ir.Scalar{f(math.NaN())}, "NaN"},
		{ir.OpRound, ir.F32, ir.F32, []ir.Scalar{f(2.5)}, "2"},
		{ir.OpAdd, ir.BF16, ir.BF16, []ir.Scalar{f(256), f(1)}, "256"},
		{ir.OpMul, ir.F16, ir.F16, []ir.Scalar{f(256), f(256)}, "+Inf"},
		{ir.OpCast, ir.I32, ir.F32, []ir.Scalar{f(-2.75)}, "-2"},
		{ir.OpCast, ir.I64, ir.F64, []ir.Scalar{f(1e30)}, "9223372036854775807"},
		{ir.OpCast, ir.I64, ir.F64, []ir.Scalar{f(math.NaN())}, "0"},
		{ir.OpCast, ir.Bool, ir.F64, []ir.Scalar{f(0.1)}, "true"},
		{ir.OpCast, ir.F64, ir.U64, []ir.Scalar{i(-1)}, "1.8446744073709552e+19"},
	} {
		stored := ir.NewTensor(c.result)
		stored.Set(0, c.op.Eval(c.result, c.operand, c.args...))
		if got := c.result.Format(stored.At(0)); got != c.want {
			t.Errorf("%v of %v %v is %s, want %s", c.op, c.operand, c.args, got, c.want)
		}
	}
}

func TestIdentitiesChangeNothing(t *testing.T) {
	for _, op := range []ir.Op{ir.OpAdd, ir.OpMul, ir.OpMax, ir.OpMin} {
		for _, d := range ir.DTypes() {
			for _, x := range []int64{0, 1, -1, 127, -128, 32767, -32768, math.MaxInt32, math.MinInt32, math.MaxInt64, math.MinInt64} {
				if value := d.FromInt(x); op.Definition().Accepts(d) && op.Eval(d, d, op.Identity(d), value) != value {
					t.Errorf("the identity of %v on %v changes %s", op, d, d.Format(value))
				}
			}
		}
	}
}
