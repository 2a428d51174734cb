package ref

import (
	"slices"

	"github.com/nnc-compiler/nnc/ir"
)

// dot lays its operands out as [batch, rows, depth] and [batch, columns, depth], and multiplies those.
func dot(n *ir.Node, x, y *ir.Tensor) *ir.Tensor {
	extents := n.DotExtents()
	var batches, rows, columns, summed []int
	for label := range extents {
		onX, onY := slices.Contains(n.Labels[0], label), slices.Contains(n.Labels[1], label)
		switch {
		case label >= len(n.Shape):
			summed = append(summed, label)
		case onX && onY:
			batches = append(batches, label)
		case onX:
			rows = append(rows, label)
		default:
			columns = append(columns, label)
		}
	}
	count := func(labels []int) int { return ir.Shape(pick(extents, labels)).Len() }
	size := product{count(batches), count(rows), count(columns), count(summed)}
	x = transposed(x, positions(n.Labels[0], slices.Concat(batches, rows, summed)))
	y = transposed(y, positions(n.Labels[1], slices.Concat(batches, columns, summed)))

	order := slices.Concat(batches, rows, columns)
	totals := zeros(ir.Type{DType: ir.F64, Shape: pick(extents, order)})
	switch {
	case x.DType == ir.F64:
		multiply(size, elements[float64](totals), elements[float64](x), elements[float64](y))
	case x.DType.IsFloat():
		multiply(size, elements[float64](totals), elements[float32](converted(x, ir.F32)), elements[float32](converted(y, ir.F32)))
	default:
		totals.DType = ir.I64
		multiply(size, elements[int64](totals), elements[int64](converted(x, ir.I64)), elements[int64](converted(y, ir.I64)))
	}
	return transposed(converted(totals, n.DType), positions(order, slices.Sorted(slices.Values(order))))
}

// positions returns where each of wanted stands in list.
func positions(list, wanted []int) []int {
	at := make([]int, len(wanted))
	for i, label := range wanted {
		at[i] = slices.Index(list, label)
	}
	return at
}

type product struct{ batches, rows, columns, depth int }

// multiply works on tiles of two rows by four columns. At an edge, a tile repeats its last row or column.
func multiply[Total float64 | int64, T float32 | float64 | int64](p product, out []Total, x, y []T) {
	down, across := (p.rows+1)/2, (p.columns+3)/4
	parallel(p.batches*down*across, 2*p.depth, func(from, to int) {
		for tile := from; tile < to; tile++ {
			matrix, row, column := tile/across/down, tile/across%down*2, tile%across*4
			left := func(i int) []T { return x[(matrix*p.rows+min(row+i, p.rows-1))*p.depth:][:p.depth] }
			right := func(j int) []T { return y[(matrix*p.columns+min(column+j, p.columns-1))*p.depth:][:p.depth] }
			totals := multiplyTile[Total](left(0), left(1), right(0), right(1), right(2), right(3))
			for i := range min(2, p.rows-row) {
				copy(out[(matrix*p.rows+row+i)*p.columns+column:], totals[i][:min(4, p.columns-column)])
			}
		}
	})
}

// multiplyTile converts each product, which forbids Go to fuse it with the addition on some processors.
//
//nolint:unconvert
func multiplyTile[Total float64 | int64, T float32 | float64 | int64](x0, x1, y0, y1, y2, y3 []T) [2][4]Total {
	var a0, a1, a2, a3, b0, b1, b2, b3 Total
	x1, y0, y1, y2, y3 = x1[:len(x0)], y0[:len(x0)], y1[:len(x0)], y2[:len(x0)], y3[:len(x0)]
	for k := range x0 {
		a, b := Total(x0[k]), Total(x1[k])
		y := Total(y0[k])
		a0, b0 = a0+Total(a*y), b0+Total(b*y)
		y = Total(y1[k])
		a1, b1 = a1+Total(a*y), b1+Total(b*y)
		y = Total(y2[k])
		a2, b2 = a2+Total(a*y), b2+Total(b*y)
		y = Total(y3[k])
		a3, b3 = a3+Total(a*y), b3+Total(b*y)
	}
	return [2][4]Total{{a0, a1, a2, a3}, {b0, b1, b2, b3}}
}
