package tensorfile

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/nnc-compiler/nnc/ir"
)

const npyMagic = "\x93NUMPY"

var (
	npyCodes = map[ir.DType]string{
		ir.F16: "f2", ir.F32: "f4", ir.F64: "f8", ir.Bool: "b1",
		ir.I8: "i1", ir.I16: "i2", ir.I32: "i4", ir.I64: "i8",
		ir.U8: "u1", ir.U16: "u2", ir.U32: "u4", ir.U64: "u8",
	}
	npyDescr   = regexp.MustCompile(`['"]descr['"]\s*:\s*(?:['"]([<>|=]?)([^'"]*)['"]|\[)`)
	npyFortran = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	npyShape   = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([^)]*)\)`)

	errNpyType = errors.New("only arrays of plain numbers are read; convert it with astype(numpy.float32)")
)

func decodeNpy(data []byte) (*ir.Tensor, error) {
	header, payload, err := splitNpy(data)
	if err != nil {
		return nil, err
	}
	descr, fortran, sizes := npyDescr.FindStringSubmatch(header), npyFortran.FindStringSubmatch(header), npyShape.FindStringSubmatch(header)
	if descr == nil || fortran == nil || sizes == nil {
		return nil, errors.New("the .npy header lacks its descr, fortran_order or shape; the file is damaged")
	}
	dtype, ok := npyType(descr[2])
	if !ok {
		return nil, fmt.Errorf("the array has NumPy's dtype %q: %w", descr[2], errNpyType)
	}
	shape := ir.Shape{}
	for _, field := range strings.Fields(strings.ReplaceAll(sizes[1], ",", " ")) {
		extent, err := strconv.Atoi(strings.TrimSuffix(field, "L")) // Python 2 wrote 3L
		if err != nil {
			return nil, fmt.Errorf("the .npy header has the size %.30q; the file is damaged", field)
		}
		shape = append(shape, extent)
	}
	t, err := wrap(ir.Type{DType: dtype, Shape: shape}, payload)
	if err != nil {
		return nil, err
	}
	if descr[1] == ">" {
		swapBytes(t)
	}
	if fortran[1] == "True" {
		t = fromColumnMajor(t)
	}
	return t, nil
}

func npyType(code string) (ir.DType, bool) {
	for dtype, known := range npyCodes {
		if known == code {
			return dtype, true
		}
	}
	return 0, false
}

func splitNpy(data []byte) (header string, payload []byte, err error) {
	if len(data) < 12 || !bytes.HasPrefix(data, []byte(npyMagic)) {
		return "", nil, errors.New("this is not a .npy file, or it is cut short")
	}
	var size uint64
	switch version := data[6]; version {
	case 1:
		size, data = uint64(binary.LittleEndian.Uint16(data[8:])), data[10:]
	case 2, 3:
		size, data = uint64(binary.LittleEndian.Uint32(data[8:])), data[12:]
	default:
		return "", nil, fmt.Errorf(".npy version %d is not supported; versions 1 to 3 are", version)
	}
	if size > uint64(len(data)) {
		return "", nil, fmt.Errorf("the header claims %d bytes, and only %d follow; the file is damaged or cut short", size, len(data))
	}
	return string(data[:size]), data[size:], nil
}

// fromColumnMajor reorders a tensor whose first axis varies fastest.
func fromColumnMajor(t *ir.Tensor) *ir.Tensor {
	out, size := ir.NewTensor(t.DType, t.Shape...), t.DType.Size()
	strides := make([]int, len(t.Shape))
	for axis := range strides {
		strides[axis] = size * t.Shape[axis+1:].Len()
	}
	for i := range t.Shape.Len() {
		to, rest := 0, i
		for axis, extent := range t.Shape {
			to += rest % extent * strides[axis]
			rest /= extent
		}
		copy(out.Data[to:to+size], t.Data[i*size:])
	}
	return out
}

// decodeNpz passes over arrays that are not numbers, such as the names of classes, if others are.
func decodeNpz(data []byte) (map[string]*ir.Tensor, error) {
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, fmt.Errorf("the .npz archive is damaged or cut short: %w", err)
	}
	tensors := map[string]*ir.Tensor{}
	whyNone := errors.New("the archive holds no .npy arrays; write it with numpy.savez")
	unread := uint64(len(data))
	for _, member := range archive.File {
		name, isArray := strings.CutSuffix(member.Name, ".npy")
		if !isArray || strings.HasPrefix(name, "__MACOSX/") {
			continue
		}
		if member.CompressedSize64 > unread {
			return nil, fmt.Errorf("array %q claims more bytes than the archive has; the file is damaged", name)
		}
		unread -= member.CompressedSize64
		switch t, err := readMember(member, data); {
		case errors.Is(err, errNpyType):
			whyNone = fmt.Errorf("array %q: %w", name, err)
		case err != nil:
			return nil, fmt.Errorf("array %q: %w", name, err)
		default:
			tensors[name] = t
		}
	}
	if len(tensors) == 0 && len(archive.File) > 0 {
		return nil, whyNone
	}
	return tensors, nil
}

func readMember(member *zip.File, archive []byte) (*ir.Tensor, error) {
	r, err := member.Open()
	if err != nil {
		return nil, err
	}
	var data []byte
	if member.Method == zip.Store { // its bytes are used where they lie, once the reader has checked them
		var start, size int64
		if size, err = io.Copy(io.Discard, r); err == nil {
			start, err = member.DataOffset()
			data = archive[min(start, int64(len(archive))):][:size]
		}
	} else {
		data, err = io.ReadAll(r)
	}
	if err = errors.Join(err, r.Close()); err != nil {
		return nil, fmt.Errorf("the archive is damaged: %w", err)
	}
	return decodeNpy(data)
}

func writeOnlyNpy(w io.Writer, tensors map[string]*ir.Tensor) error {
	names := sortedNames(tensors)
	if len(names) != 1 {
		return fmt.Errorf("a .npy file holds one tensor, not %d; use .npz or .safetensors", len(names))
	}
	return writeNpy(w, tensors[names[0]])
}

// writeNpy widens BF16, which NumPy lacks, to F32.
func writeNpy(w io.Writer, t *ir.Tensor) (err error) {
	if t.DType == ir.BF16 {
		if t, err = Convert(t, ir.F32); err != nil {
			return err
		}
	}
	var sizes strings.Builder
	for _, extent := range t.Shape {
		sizes.WriteString(strconv.Itoa(extent) + ",")
	}
	header := fmt.Sprintf("{'descr': '<%s', 'fortran_order': False, 'shape': (%s), }", npyCodes[t.DType], sizes.String())
	header += strings.Repeat(" ", -(len(header)+11)&63) + "\n" // the data starts at a multiple of 64
	if _, err = w.Write(append(binary.LittleEndian.AppendUint16([]byte(npyMagic+"\x01\x00"), uint16(len(header))), header...)); err == nil {
		_, err = w.Write(t.Data)
	}
	return err
}

func writeNpz(w io.Writer, tensors map[string]*ir.Tensor) error {
	archive := zip.NewWriter(w)
	for _, name := range sortedNames(tensors) {
		member, err := archive.CreateHeader(&zip.FileHeader{Name: name + ".npy", Method: zip.Store})
		if err == nil {
			err = writeNpy(member, tensors[name])
		}
		if err != nil {
			return err
		}
	}
	return archive.Close()
}
