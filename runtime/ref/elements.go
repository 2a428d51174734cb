package ref

import (
	"runtime"
	"sync"
	"unsafe"

	"github.com/nnc-compiler/nnc/ir"
)

func zeros(t ir.Type) *ir.Tensor { return &ir.Tensor{Type: t, Data: make([]byte, t.Bytes())} }

// elements returns t's memory as a slice of T, which has the size of its elements.
func elements[T any](t *ir.Tensor) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(t.Data))), len(t.Data)/t.DType.Size())
}

// parallel splits [0, n) among the cores, if n items that each cost about `cost` are worth it.
func parallel(n, cost int, work func(from, to int)) {
	parts := min(n, n*cost>>15, runtime.GOMAXPROCS(0))
	if parts <= 1 {
		work(0, n)
		return
	}
	var group sync.WaitGroup
	for part := range parts {
		group.Go(func() { work(n*part/parts, n*(part+1)/parts) })
	}
	group.Wait()
}

// generate returns the tensor whose element i is at(i).
func generate(t ir.Type, at func(i int) ir.Scalar) *ir.Tensor {
	out := zeros(t)
	parallel(t.Shape.Len(), 8, func(from, to int) {
		for i := from; i < to; i++ {
			out.Set(i, at(i))
		}
	})
	return out
}

func filled(t ir.Type, value ir.Scalar) *ir.Tensor {
	one := zeros(ir.Type{DType: t.DType})
	one.Set(0, value)
	return strided{tensor: one, strides: make([]int, len(t.Shape))}.collect(t.Shape)
}

// batch is how many elements are widened at a time.
const batch = 256

// load widens the elements of t from a position on.
func load(into []ir.Scalar, t *ir.Tensor, from int) {
	switch t.DType {
	case ir.F32:
		for i, x := range elements[float32](t)[from:][:len(into)] {
			into[i] = ir.Scalar{F: float64(x)}
		}
	case ir.Bool:
		for i, x := range t.Data[from:][:len(into)] {
			into[i] = ir.Scalar{I: int64(min(x, 1))}
		}
	default:
		for i := range into {
			into[i] = t.At(from + i)
		}
	}
}

func elementwise(op ir.Op, t ir.Type, args ...*ir.Tensor) *ir.Tensor {
	out, operand := zeros(t), args[len(args)-1].DType
	parallel(t.Shape.Len(), 4, func(from, to int) {
		if operand == ir.F32 && arithmetic(op, out, args, from, to) {
			return
		}
		var loaded [3][batch]ir.Scalar
		for ; from < to; from += batch {
			count := min(batch, to-from)
			for i, arg := range args {
				load(loaded[i][:count], arg, from)
			}
			for i := range count {
				operands := [3]ir.Scalar{loaded[0][i], loaded[1][i], loaded[2][i]}
				out.Set(from+i, op.Eval(t.DType, operand, operands[:len(args)]...))
			}
		}
	})
	return out
}

// arithmetic does the commonest F32 ops directly, and reports whether op is one of them.
// The bits are those of ir.Op.Eval: for these ops, rounding through float64 changes nothing.
func arithmetic(op ir.Op, out *ir.Tensor, args []*ir.Tensor, from, to int) bool {
	if len(args) < 2 || out.DType != ir.F32 {
		return false
	}
	part := func(t *ir.Tensor) []float32 { return elements[float32](t)[from:to] }
	z, x, y := part(out), part(args[len(args)-2]), part(args[len(args)-1])
	switch op {
	case ir.OpAdd:
		for i := range z {
			z[i] = x[i] + y[i]
		}
	case ir.OpSub:
		for i := range z {
			z[i] = x[i] - y[i]
		}
	case ir.OpMul:
		for i := range z {
			z[i] = x[i] * y[i]
		}
	case ir.OpDiv:
		for i := range z {
			z[i] = x[i] / y[i]
		}
	case ir.OpWhere:
		for i, holds := range args[0].Data[from:to] {
			z[i] = [2]float32{y[i], x[i]}[min(holds, 1)]
		}
	default:
		return false
	}
	return true
}

// converted returns t with elements of another type.
func converted(t *ir.Tensor, dtype ir.DType) *ir.Tensor {
	if t.DType == dtype {
		return t
	}
	return elementwise(ir.OpCast, ir.Type{DType: dtype, Shape: t.Shape}, t)
}
