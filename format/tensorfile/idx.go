package tensorfile

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/nnc-compiler/nnc/ir"
)

var idxTypes = map[byte]ir.DType{0x08: ir.U8, 0x09: ir.I8, 0x0b: ir.I16, 0x0c: ir.I32, 0x0d: ir.F32, 0x0e: ir.F64}

// decodeIDX reads MNIST's format: two zeros, a type code, a rank, then big-endian sizes and elements.
func decodeIDX(data []byte) (*ir.Tensor, error) {
	if len(data) < 4 || len(data) < 4+4*int(data[3]) {
		return nil, errors.New("the IDX header is cut short")
	}
	dtype, ok := idxTypes[data[2]]
	if !ok {
		return nil, fmt.Errorf("the file starts like IDX, but %#02x is not one of that format's element types", data[2])
	}
	shape := make(ir.Shape, data[3])
	for i := range shape {
		shape[i] = int(binary.BigEndian.Uint32(data[4+4*i:]))
	}
	t, err := wrap(ir.Type{DType: dtype, Shape: shape}, data[4+4*len(shape):])
	if err == nil {
		swapBytes(t)
	}
	return t, err
}
