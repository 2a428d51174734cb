package tensorfile

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/nnc-compiler/nnc/ir"
)

const (
	maxSafetensorsHeader = 100_000_000 // the limit of the format's own library
	metadataKey          = "__metadata__"
)

type safetensorsEntry struct {
	DType   string `json:"dtype"`
	Shape   []int  `json:"shape"`
	Offsets []int  `json:"data_offsets"`
}

// ReadSafetensors decodes a safetensors file, which errors call name. The tensors share data's memory.
func ReadSafetensors(name string, data []byte) (map[string]*ir.Tensor, error) {
	tensors, err := decodeSafetensors(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return tensors, nil
}

func isSafetensors(data []byte) bool {
	return len(data) > 8 && data[8] == '{' && binary.LittleEndian.Uint64(data) <= maxSafetensorsHeader
}

func decodeSafetensors(data []byte) (map[string]*ir.Tensor, error) {
	if bytes.HasPrefix(data, []byte("version https://git-lfs")) {
		return nil, errors.New("this is a Git LFS pointer, not the tensors; run git lfs pull")
	}
	if len(data) <= 8 || data[8] != '{' {
		return nil, errors.New("this is not a safetensors file, or it is cut short")
	}
	size, rest := binary.LittleEndian.Uint64(data), data[8:]
	if size > uint64(min(len(rest), maxSafetensorsHeader)) {
		return nil, fmt.Errorf("the header claims %d bytes, and the file has %d; it is damaged or cut short", size, len(data))
	}
	var header map[string]json.RawMessage
	if err := json.Unmarshal(rest[:size], &header); err != nil {
		return nil, fmt.Errorf("the safetensors header is damaged: %w", err)
	}
	delete(header, metadataKey)
	tensors, total := make(map[string]*ir.Tensor, len(header)), 0
	for _, name := range slices.Sorted(maps.Keys(header)) {
		t, err := decodeEntry(header[name], rest[size:])
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", name, err)
		}
		if total += len(t.Data); total > len(rest[size:]) {
			return nil, errors.New("the tensors overlap; the file is damaged")
		}
		tensors[name] = t
	}
	return tensors, nil
}

func decodeEntry(raw, payload []byte) (*ir.Tensor, error) {
	var e safetensorsEntry
	if err := json.Unmarshal(raw, &e); err != nil || len(e.Offsets) != 2 {
		return nil, errors.New("its entry in the header needs a dtype, a shape and two data_offsets, all in range")
	}
	at := slices.IndexFunc(ir.DTypes(), func(d ir.DType) bool { return safetensorsName(d) == e.DType })
	if at < 0 {
		return nil, fmt.Errorf("dtype %q is not supported; save it as F32, F16 or BF16", e.DType)
	}
	start, stop := e.Offsets[0], e.Offsets[1]
	if start < 0 || stop < start || stop > len(payload) {
		return nil, fmt.Errorf("it lies at bytes %d to %d, but the data has %d; the file is damaged or cut short", start, stop, len(payload))
	}
	return wrap(ir.Type{DType: ir.DTypes()[at], Shape: e.Shape}, payload[start:stop])
}

func safetensorsName(d ir.DType) string { return strings.ToUpper(d.String()) }

// WriteSafetensors encodes tensors. The same tensors always give the same bytes.
func WriteSafetensors(w io.Writer, tensors map[string]*ir.Tensor) error {
	// The widest elements go first, so that every tensor is aligned.
	names := sortedNames(tensors)
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(tensors[b].DType.Size(), tensors[a].DType.Size()) })
	entries, offset := make(map[string]safetensorsEntry, len(names)), 0
	for _, name := range names {
		if name == metadataKey {
			return fmt.Errorf("safetensors reserves the name %q; rename the tensor", name)
		}
		t := tensors[name]
		entries[name] = safetensorsEntry{safetensorsName(t.DType), append([]int{}, t.Shape...), []int{offset, offset + len(t.Data)}}
		offset += len(t.Data)
	}
	header, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	header = append(header, strings.Repeat(" ", -len(header)&7)...)
	if _, err := w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)); err != nil {
		return err
	}
	for _, name := range names {
		if _, err := w.Write(tensors[name].Data); err != nil {
			return err
		}
	}
	return nil
}
