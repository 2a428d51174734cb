// Package textfile decodes text as editors and spreadsheets save it.
package textfile

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Decode returns data as UTF-8 with no byte order mark and with "\n" ending each line.
// It reads UTF-8 and UTF-16 of either byte order, and takes anything else for Latin-1.
func Decode(data []byte) string {
	var text string
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}) || len(data) > 1 && data[0] != 0 && data[1] == 0:
		text = fromUTF16(data, binary.LittleEndian)
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}) || len(data) > 1 && data[0] == 0 && data[1] != 0:
		text = fromUTF16(data, binary.BigEndian)
	case utf8.Valid(data):
		text = string(data)
	default:
		var b strings.Builder
		for _, c := range bytes.TrimPrefix(data, []byte("\ufeff")) {
			b.WriteRune(rune(c))
		}
		text = b.String()
	}
	text = strings.TrimRight(strings.TrimLeft(text, "\ufeff"), "\x1a") // DOS ends a file with Ctrl-Z
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
}

func fromUTF16(data []byte, order binary.ByteOrder) string {
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}
