package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

func layers() {
	tables.WriteString("\nvar layersAVX2 = [2][3][5]Layer{\n")
	for scales := range 2 {
		tables.WriteString("{\n")
		for addends := range 3 {
			tables.WriteString("{")
			for _, activation := range []string{"Identity", "Clamp", "HardGate", "SoftGate", "NormalGate"} {
				name := fmt.Sprintf("layer%d%d%sAVX2", scales, addends, activation)
				tables.WriteString(name + ",")
				layer(name, scales, addends, activation)
			}
			tables.WriteString("},\n")
		}
		tables.WriteString("},\n")
	}
	tables.WriteString("}\n")
}

// layer writes a simd.Layer.
func layer(name string, scales, addends int, activation string) {
	const matrixBytes = 24
	function(name, "operands *[5]Matrix, limits *Limits, rows, cols int")
	operands, limits, rows, whole := parameter("operands"), parameter("limits"), parameter("rows"), parameter("cols")
	data := make([]Register, 2+scales+addends)
	for i := range data {
		data[i] = GP64()
		MOVQ(Mem{Base: operands, Disp: i * matrixBytes}, data[i])
	}
	limit := func(i int) vector {
		v := YMM()
		VBROADCASTSS(Mem{Base: limits, Disp: 4 * i}, v)
		return v
	}
	var constants [5]vector
	for i := range constants[:map[string]int{"Clamp": 3, "HardGate": 5}[activation]] {
		constants[i] = limit(i)
	}
	low, zero, high, slope, shift := constants[0], constants[1], constants[2], constants[3], constants[4]
	// A maximum and a minimum give their second operand for NaN and for equal zeros.
	clamp := func(x vector) vector { return op(VMINPS, high, op(VADDPS, op(VMAXPS, low, x), zero)) }
	col := GP64()
	place := func(i, skip int) Mem { return Mem{Base: data[i], Index: col, Scale: 4, Disp: 4 * skip} }
	compute := func(read func(i int) vector) vector {
		x := read(1)
		for i := 2; i < len(data); i++ {
			if i < 2+scales {
				x = op(VMULPS, x, read(i))
			} else {
				x = op(VADDPS, x, read(i))
			}
		}
		switch activation {
		case "Clamp":
			return clamp(x)
		case "HardGate":
			return op(VMULPS, x, clamp(op(VADDPS, op(VMULPS, x, slope), shift)))
		case "SoftGate":
			return op(VMULPS, x, sigmoid(x))
		case "NormalGate": // erf needs the registers, so the constants are read late
			gate := erf(op(VDIVPS, op(VMULPS, x, limit(3)), limit(5)))
			return op(VMULPS, op(VMULPS, x, op(VADDPS, op(VMULPS, gate, limit(6)), limit(6))), limit(7))
		}
		return x
	}
	vectors := func(count int) {
		for v := range count {
			VMOVUPS(compute(func(i int) vector { return load(place(i, 8*v)) }), place(0, 8*v))
		}
		ADDQ(U8(8*count), col)
	}
	rest, pairs := GP64(), GP64()
	MOVQ(whole, rest)
	ANDQ(U8(7), rest)
	SUBQ(rest, whole)
	LEAQ(Mem{Base: whole, Disp: -8}, pairs)
	mask := tailMask(rest)

	Label("row")
	XORQ(col, col)
	if activation != "SoftGate" && activation != "NormalGate" {
		jump(JMP, "check")
		Label("pair")
		vectors(2)
		Label("check")
		CMPQ(col, pairs)
		jump(JL, "pair")
	}
	Label("single")
	CMPQ(col, whole)
	jump(JGE, "tail")
	vectors(1)
	jump(JMP, "single")
	Label("tail")
	TESTQ(rest, rest)
	jump(JE, "next")
	VMASKMOVPS(compute(func(i int) vector {
		x := YMM()
		VMASKMOVPS(place(i, 0), mask, x)
		return x
	}), mask, place(0, 0))
	Label("next")
	for i := range data {
		MOVQ(Mem{Base: operands, Disp: i*matrixBytes + 8}, col)
		LEAQ(place(i, 0), data[i])
	}
	DECQ(rows)
	jump(JNE, "row")
	finish()
}
