package tensorfile

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nnc-compiler/nnc/ir"
)

var (
	// A grouped number has marks between its thousands, and perhaps another before its fraction.
	groupedByComma = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$`)
	groupedByPoint = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$`)

	missingValues = []string{"", "na", "n/a", "null", "none", "?", "-", "#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
	respell       = strings.NewReplacer("\u2212", "-", "\u00a0", "", "\u202f", "")
)

func isMissing(cell string) bool { return slices.Contains(missingValues, strings.ToLower(cell)) }

// looksNumeric reports whether cell is a number in some notation.
func looksNumeric(cell string) bool {
	for _, n := range []notation{{'.', true}, {',', true}} {
		if _, ok := parseFloat(n.plain(cell)); ok {
			return true
		}
	}
	return false
}

// notation is how a table writes its numbers.
type notation struct {
	decimal byte
	grouped bool // the other mark stands between thousands
}

// plain respells a cell as strconv reads it.
func (n notation) plain(cell string) string {
	if strings.ContainsFunc(cell, func(r rune) bool { return r > 127 }) {
		cell = respell.Replace(cell)
	}
	group, pattern := ",", groupedByComma
	if n.decimal == ',' {
		group, pattern = ".", groupedByPoint
	}
	if strings.Contains(cell, group) {
		if !n.grouped || !pattern.MatchString(cell) {
			return ""
		}
		cell = strings.ReplaceAll(cell, group, "")
	}
	return strings.Replace(cell, ",", ".", 1)
}

func parseFloat(plain string) (float64, bool) {
	switch {
	case strings.EqualFold(plain, "true"):
		return 1, true
	case strings.EqualFold(plain, "false"):
		return 0, true
	case strings.EqualFold(plain, "-nan"):
		return math.NaN(), true
	}
	x, err := strconv.ParseFloat(plain, 64)
	return x, err == nil && !strings.Contains(plain, "_")
}

// findNotation decides what commas and points mean in the chosen columns, or says which cell leaves it open.
func (t *table) findNotation(columns []int) (notation, error) {
	n := notation{decimal: '.'}
	if !strings.Contains(t.text, ",") || t.separator == ',' && !strings.Contains(t.text, `"`) {
		return n, nil
	}
	var doubt error
	decimalComma := false
	for r := range t.rows() {
		for _, column := range columns {
			if column >= len(r.cells) || !strings.Contains(r.cells[column], ",") {
				continue
			}
			switch cell := r.cells[column]; {
			case groupedByComma.MatchString(cell) && countAny(cell, ",.") > 1:
				return notation{'.', true}, nil
			case groupedByPoint.MatchString(cell):
				if strings.Contains(cell, ".") {
					return notation{',', true}, nil
				}
			case !groupedByComma.MatchString(cell) || t.separator == ';':
				decimalComma = decimalComma || looksNumeric(cell)
			case doubt == nil:
				doubt = t.cellError(r, column, fmt.Errorf("the comma in %q may mark decimals or thousands; use a decimal point and no thousands separator", cell))
			}
		}
	}
	if decimalComma {
		return notation{decimal: ','}, nil
	}
	return n, doubt
}

// parse reads one cell as an element of type dtype.
func (n notation) parse(cell string, dtype ir.DType) (ir.Scalar, error) {
	plain := n.plain(cell)
	x, isNumber := parseFloat(plain)
	switch {
	case isNumber:
	case isMissing(cell):
		return ir.Scalar{}, errors.New("the value is missing; fill it in, write nan, or remove the row")
	case looksNumeric(cell):
		return ir.Scalar{}, fmt.Errorf("%q does not fit the decimal mark %q of the other values; use one mark and no thousands separator", cell, string(n.decimal))
	default:
		return ir.Scalar{}, fmt.Errorf("%.40q is not a number; correct it, or choose other columns with NAME=FILE:COLUMNS", cell)
	}
	from, s := ir.F64, ir.Scalar{F: x}
	if !dtype.IsFloat() && math.Abs(x) >= 0x1p53 { // x may have lost digits
		if i, err := strconv.ParseInt(plain, 10, 64); err == nil {
			from, s = ir.I64, ir.Scalar{I: i}
		} else if u, err := strconv.ParseUint(plain, 10, 64); err == nil {
			from, s = ir.U64, ir.Scalar{I: int64(u)}
		}
	}
	s, ok := convertScalar(s, from, dtype)
	if !ok {
		return s, fmt.Errorf("%v cannot hold %.40s; change the data or the input's dtype", dtype, cell)
	}
	return s, nil
}
