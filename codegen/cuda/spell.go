package cuda

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// valueType returns the C type that holds a value in registers.
func valueType(d ir.DType) string {
	switch d.Accumulator() {
	case ir.F32:
		return "float"
	case ir.F64:
		return "double"
	}
	return d.String()
}

// storageType returns the C type of an element in memory.
func storageType(d ir.DType) string {
	if d != d.Accumulator() {
		return "u16"
	}
	return valueType(d)
}

// viaHalf wraps x in a conversion named after d, if d is a 16-bit float.
func viaHalf(format string, d ir.DType, x string) string {
	if d == d.Accumulator() {
		return x
	}
	return fmt.Sprintf(format, d) + "(" + x + ")"
}

func widened(d ir.DType, x string) string  { return viaHalf("%v_to_float", d, x) }
func narrowed(d ir.DType, x string) string { return viaHalf("float_to_%v", d, x) }

// unrounded skips a last cast to a 16-bit float, since storing rounds anyway.
func unrounded(v *kernel.Value) *kernel.Value {
	if v.Kind == kernel.Apply && v.Op == ir.OpCast && v.DType != ir.F32 && v.DType.Accumulator() == ir.F32 && v.Args[0].DType == ir.F32 {
		return v.Args[0]
	}
	return v
}

// literal spells a constant with its exact bits and type.
func literal(d ir.DType, s ir.Scalar) string {
	d = d.Accumulator()
	switch {
	case d == ir.Bool:
		return d.Format(s)
	case s.I == math.MinInt64 || d == ir.U64:
		return fmt.Sprintf("(%v)%#xULL", d, uint64(s.I))
	case d.IsInteger():
		return fmt.Sprintf("(%v)%d", d, s.I)
	case math.IsNaN(s.F) || math.IsInf(s.F, 0):
		if d == ir.F32 {
			return fmt.Sprintf("__uint_as_float(%#x)", math.Float32bits(float32(s.F)))
		}
		return fmt.Sprintf("__longlong_as_double(%#xULL)", math.Float64bits(s.F))
	}
	text := d.Format(s)
	if !strings.ContainsAny(text, ".e") {
		text += ".0"
	}
	if d == ir.F32 {
		text += "f"
	}
	if text[0] == '-' {
		return "(" + text + ")"
	}
	return text
}

// applied spells an elementwise op of the named operands.
func applied(v *kernel.Value, args []string) string {
	var text string
	from := v.Args[len(v.Args)-1].DType
	switch {
	case v.Op != ir.OpCast:
		text = v.Op.Definition().CUDA
		for i, arg := range args {
			text = strings.ReplaceAll(text, "$"+strconv.Itoa(i), arg)
		}
	case from.IsFloat() && v.DType == ir.U64:
		text = "to_u64(" + args[0] + ")"
	case from.IsFloat() && v.DType.IsInteger():
		text = fmt.Sprintf("(%v)to_i64(%s)", v.DType, args[0])
	default:
		text = "(" + valueType(v.DType) + ")" + args[0]
	}
	if v.Op == ir.OpWhere {
		return text
	}
	return viaHalf("round_%v", v.DType, text)
}

// condition spells a guard; it is empty if the guard always holds.
func condition(g index.Guard) string {
	var parts []string
	for _, b := range g {
		lo, hi := b.Expr.Range()
		if lo < 0 {
			parts = append(parts, b.Expr.String()+" >= 0")
		}
		if hi >= b.Limit {
			parts = append(parts, fmt.Sprintf("%v < %d", b.Expr, b.Limit))
		}
	}
	return allOf(parts...)
}

// offset spells a pointer moved by an index.
func offset(pointer, by string) string {
	if by == "0" {
		return pointer
	}
	return pointer + " + (" + by + ")"
}
