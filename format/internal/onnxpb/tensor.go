package onnxpb

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/nnc-compiler/nnc/ir"
)

var (
	dtypes = map[int]ir.DType{
		1: ir.F32, 2: ir.U8, 3: ir.I8, 4: ir.U16, 5: ir.I16, 6: ir.I32, 7: ir.I64,
		9: ir.Bool, 10: ir.F16, 11: ir.F64, 12: ir.U32, 13: ir.U64, 16: ir.BF16,
	}
	otherTypes = map[int]string{
		8: "string", 14: "complex64", 15: "complex128", 17: "float8e4m3fn", 18: "float8e4m3fnuz", 19: "float8e5m2",
		20: "float8e5m2fnuz", 21: "uint4", 22: "int4", 23: "float4e2m1", 24: "float8e8m0", 25: "uint2", 26: "int2",
	}
)

// Unsupported names a part of ONNX that nnc lacks.
type Unsupported string

// Error says what is not supported.
func (u Unsupported) Error() string { return string(u) + " is not supported" }

// DType translates one of ONNX's element types.
func DType(code int) (ir.DType, error) {
	if dtype, ok := dtypes[code]; ok {
		return dtype, nil
	}
	if name, ok := otherTypes[code]; ok {
		return 0, Unsupported("the element type " + name)
	}
	return 0, Unsupported(fmt.Sprintf("the element type numbered %d", code))
}

// Tensor is a TensorProto.
type Tensor struct {
	Name     string
	External map[string]string // the location, offset and length of data in another file, or nil

	dims  []int
	code  int
	raw   []byte
	lists []list
}

// list is one of the typed fields that hold elements where raw_data does not.
type list struct {
	field
	element protowire.Type
}

// DecodeTensor reads a .pb file that holds one tensor.
func DecodeTensor(data []byte) (*ir.Tensor, error) {
	d := &decoder{}
	t := d.tensor(data)
	switch {
	case d.err != nil:
		return nil, d.err
	case t.code == 0:
		return nil, errors.New("the file holds no ONNX tensor")
	case t.External != nil:
		return nil, Unsupported("external data in a .pb tensor")
	}
	return t.Value(nil)
}

func (d *decoder) tensor(data []byte) *Tensor {
	t, entries := &Tensor{}, map[string]string{}
	for id, f := range d.fields(data) {
		switch id {
		case 1:
			t.dims = f.appendInts(t.dims)
		case 2:
			t.code = int(f.integer())
		case 4:
			t.lists = append(t.lists, list{f, protowire.Fixed32Type})
		case 5, 7, 11:
			t.lists = append(t.lists, list{f, protowire.VarintType})
		case 10:
			t.lists = append(t.lists, list{f, protowire.Fixed64Type})
		case 8:
			t.Name = f.text()
		case 9:
			t.raw = f.bytes()
		case 13:
			var pair [3]string
			for id, f := range f.message() {
				if id <= 2 {
					pair[id] = f.text()
				}
			}
			entries[pair[1]] = pair[2]
		case 14:
			if f.integer() == 1 {
				t.External = entries
			}
		}
	}
	return t
}

// Type returns the tensor's checked type.
func (t *Tensor) Type() (ir.Type, error) {
	dtype, err := DType(t.code)
	if err == nil {
		err = ir.Shape(t.dims).Check()
	}
	return ir.Type{DType: dtype, Shape: t.dims}, err
}

// Value returns the tensor. external is its data if External is set.
func (t *Tensor) Value(external []byte) (*ir.Tensor, error) {
	typ, err := t.Type()
	if err != nil {
		return nil, err
	}
	data := t.raw
	if t.External != nil {
		data = external
	}
	if len(data) == 0 {
		data = nil // so that appending cannot reach the file's own bytes
		for _, l := range t.lists {
			for bits := range l.numbers(l.element) {
				data = binary.LittleEndian.AppendUint64(data, bits)[:len(data)+typ.DType.Size()]
			}
			if l.err != nil {
				return nil, l.err
			}
		}
	}
	if len(data) != typ.Bytes() {
		return nil, fmt.Errorf("it is %v, which takes %d bytes, but its data has %d; the file is damaged", typ, typ.Bytes(), len(data))
	}
	if typ.DType == ir.Bool && slices.ContainsFunc(data, func(b byte) bool { return b > 1 }) {
		return nil, errors.New("a bool is neither 0 nor 1; the file is damaged")
	}
	return &ir.Tensor{Type: typ, Data: slices.Clip(data)}, nil
}
