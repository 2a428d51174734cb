// Package onnxpb decodes the messages of onnx.proto that nnc uses. It reads the wire format
// directly, so weights are not copied and nothing is allocated by what a length claims.
package onnxpb

import (
	"errors"
	"iter"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

var errDamaged = errors.New("the file is not ONNX, or it is damaged or cut short")

// decoder keeps the first error; after it, every message looks empty.
type decoder struct {
	err   error
	depth int
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
}

// field is one occurrence of a field in a message.
type field struct {
	*decoder
	wire    protowire.Type
	number  uint64
	payload []byte
}

// fields yields a message's fields with their numbers.
func (d *decoder) fields(message []byte) iter.Seq2[protowire.Number, field] {
	return func(yield func(protowire.Number, field) bool) {
		for rest := message; len(rest) > 0 && d.err == nil; {
			id, wire, n := protowire.ConsumeTag(rest)
			if n < 0 {
				d.fail(errDamaged)
				return
			}
			f := field{decoder: d, wire: wire}
			if rest = rest[n:]; wire == protowire.BytesType {
				f.payload, n = protowire.ConsumeBytes(rest)
			} else {
				f.number, n = consumeNumber(rest, wire)
			}
			if n < 0 {
				d.fail(errDamaged)
				return
			}
			if rest = rest[n:]; !yield(id, f) {
				return
			}
		}
	}
}

func consumeNumber(data []byte, wire protowire.Type) (uint64, int) {
	switch wire {
	case protowire.VarintType:
		return protowire.ConsumeVarint(data)
	case protowire.Fixed32Type:
		v, n := protowire.ConsumeFixed32(data)
		return uint64(v), n
	case protowire.Fixed64Type:
		return protowire.ConsumeFixed64(data)
	}
	return 0, -1
}

func (f field) expect(wire protowire.Type) field {
	if f.wire != wire {
		f.fail(errDamaged)
	}
	return f
}

func (f field) bytes() []byte  { return f.expect(protowire.BytesType).payload }
func (f field) text() string   { return string(f.bytes()) }
func (f field) integer() int64 { return int64(f.expect(protowire.VarintType).number) }

func (f field) message() iter.Seq2[protowire.Number, field] { return f.fields(f.bytes()) }

// numbers yields the elements of a repeated field, packed or not.
func (f field) numbers(wire protowire.Type) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		if f.wire == wire {
			yield(f.number)
			return
		}
		for rest := f.bytes(); len(rest) > 0; {
			v, n := consumeNumber(rest, wire)
			if n < 0 {
				f.fail(errDamaged)
			}
			if n < 0 || !yield(v) {
				return
			}
			rest = rest[n:]
		}
	}
}

func (f field) appendInts(to []int) []int {
	for v := range f.numbers(protowire.VarintType) {
		to = append(to, int(int64(v)))
	}
	return to
}

func (f field) appendFloats(to []float64) []float64 {
	for bits := range f.numbers(protowire.Fixed32Type) {
		to = append(to, float64(math.Float32frombits(uint32(bits))))
	}
	return to
}
