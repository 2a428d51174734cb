package tensorfile

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// record is one row of a text table, without its empty cells at the end.
type record struct {
	line    int
	cells   []string
	comment bool // the line starts with #, which is not in the cells
	open    bool // a quote never closes
}

// records yields the rows of text that are not empty. The separator ' ' stands for any run of blanks.
// A record's cells are valid until the next is read.
func records(text string, separator byte) iter.Seq[record] {
	return func(yield func(record) bool) {
		var cells []string
		for rest, line := text, 1; rest != ""; {
			r, before := record{line: line}, rest
			if uncommented, ok := cutCommentMark(rest, separator); ok {
				var comment string
				comment, rest, _ = strings.Cut(uncommented, "\n")
				cells, _, _ = splitRecord(cells[:0], comment, separator)
				r.comment = true
			} else {
				cells, rest, r.open = splitRecord(cells[:0], rest, separator)
			}
			line += strings.Count(before[:len(before)-len(rest)], "\n")
			for r.cells = cells; len(r.cells) > 0 && r.cells[len(r.cells)-1] == ""; {
				r.cells = r.cells[:len(r.cells)-1]
			}
			if (len(r.cells) > 0 || r.open) && !yield(r) {
				return
			}
		}
	}
}

// cutCommentMark spares a spreadsheet's error values, such as #N/A, so that their rows are not lost.
func cutCommentMark(text string, separator byte) (string, bool) {
	rest, ok := strings.CutPrefix(strings.TrimLeft(text, " "), "#")
	if !ok {
		return "", false
	}
	end := strings.IndexAny(rest, "\n"+string(separator))
	if end < 0 {
		end = len(rest)
	}
	return rest, !isMissing("#" + rest[:end])
}

// splitRecord appends the cells of text's first record.
func splitRecord(cells []string, text string, separator byte) (all []string, rest string, open bool) {
	ends := func(c byte) bool { return c == separator || c == '\n' || separator == ' ' && c == '\t' }
	for {
		for text != "" && (text[0] == ' ' || text[0] == '\t' && separator != '\t') {
			text = text[1:]
		}
		quoted := ""
		if text != "" && text[0] == '"' {
			if quoted, text, open = cutQuoted(text[1:]); open {
				return cells, "", true
			}
		}
		end := 0
		for end < len(text) && !ends(text[end]) {
			end++
		}
		cells = append(cells, strings.TrimSpace(quoted+text[:end]))
		if end == len(text) {
			return cells, "", false
		}
		if text[end] == '\n' {
			return cells, text[end+1:], false
		}
		text = text[end+1:]
	}
}

// cutQuoted reads up to the closing quote; two quotes in a row stand for one.
func cutQuoted(text string) (cell, rest string, open bool) {
	for i := 0; i < len(text); i++ {
		if text[i] == '"' {
			if !strings.HasPrefix(text[i+1:], `"`) {
				return strings.ReplaceAll(text[:i], `""`, `"`), text[i+1:], false
			}
			i++
		}
	}
	return "", "", true
}

// sampleSize is how many records decide a table's layout.
const sampleSize = 200

func sample(text string, separator byte) (rows []record) {
	count := 0
	for r := range records(text, separator) {
		r.cells = slices.Clone(r.cells)
		if last := len(rows) - 1; r.comment && last >= 0 && rows[last].comment {
			rows[last] = r
			continue
		}
		if rows, count = append(rows, r), count+1; count == sampleSize {
			break
		}
	}
	return rows
}

// findSeparator picks the separator that puts the most digits in cells that are
// numbers, and leaves the fewest other separators in cells that are not.
func findSeparator(text string) byte {
	best, bestScore := byte(','), 0
	for i, separator := range []byte(",\t;| ") {
		score := 0
		for _, r := range sample(text, separator) {
			for _, cell := range r.cells {
				switch {
				case r.comment:
				case looksNumeric(cell):
					score += countAny(cell, "0123456789")
				default:
					score -= 2 * countAny(cell, ",\t;|")
				}
			}
		}
		if i == 0 || score > bestScore {
			best, bestScore = separator, score
		}
	}
	return best
}

func countAny(s, set string) (n int) {
	for i := range len(s) {
		if strings.IndexByte(set, s[i]) >= 0 {
			n++
		}
	}
	return n
}

// table is a text file whose layout is known.
type table struct {
	text      string
	separator byte
	width     int
	names     []string // nil without a header
	firstLine int      // of the data
}

// findTable works out the separator and what stands above the data. A header that holds
// numbers passes for data, unless isHeader knows it by the columns that were asked for.
func findTable(text string, isHeader func(cells []string) bool) (*table, error) {
	t := &table{text: text}
	if len(text) > 5 && strings.HasPrefix(text, "sep=") && text[5] == '\n' { // Excel's own first line
		t.separator, t.text = text[4], text[5:]
	} else {
		t.separator = findSeparator(text)
	}
	rows := sample(t.text, t.separator)
	var comments []record
	rows = slices.DeleteFunc(rows, func(r record) bool {
		if r.comment {
			comments = append(comments, r)
		}
		return r.comment
	})
	t.width = commonWidth(rows)
	first := t.firstDataRow(rows, isHeader)
	if first == len(rows) {
		if first > 0 && rows[first-1].open {
			return nil, unclosed(rows[first-1])
		}
		return nil, errors.New("the file has no rows of numbers; nnc reads safetensors, .npy, .npz, CSV, IDX and ONNX .pb files")
	}
	t.firstLine = rows[first].line
	if first > 0 && len(rows[first-1].cells) >= t.width {
		t.names = rows[first-1].cells
		t.width = len(t.names)
		return t, nil
	}
	for _, c := range comments { // numpy.savetxt writes its header as a comment
		if c.line < t.firstLine && len(c.cells) == t.width {
			t.names = c.cells
		}
	}
	if t.names == nil && first+1 < len(rows) && countsFromZero(rows[first].cells) &&
		!slices.ContainsFunc(rows[first+1].cells, func(cell string) bool { return !strings.ContainsAny(cell, ".,") }) {
		return nil, fmt.Errorf("line %d counts 0, 1, ... and may be the column numbers that pandas writes; delete it, or write 0.0 if it is data", t.firstLine)
	}
	return t, nil
}

// commonWidth returns the most frequent width among the rows that hold numbers.
func commonWidth(rows []record) (width int) {
	counts := map[int]int{}
	for _, r := range rows {
		if n := len(r.cells); slices.ContainsFunc(r.cells, looksNumeric) {
			if counts[n]++; counts[n] > counts[width] || counts[n] == counts[width] && n > width {
				width = n
			}
		}
	}
	return width
}

// firstDataRow passes over titles and the header. A title may hold a number only if a header follows it.
func (t *table) firstDataRow(rows []record, isHeader func([]string) bool) int {
	first, firstNumbers := 0, -1
	for ; first < len(rows); first++ {
		cells := rows[first].cells
		switch {
		case rows[first].open: // it runs to the end of the file
		case len(cells) == t.width && (isHeader(cells) || cells[0] == "" && countsFromZero(cells[1:])):
			return first + 1
		case !slices.ContainsFunc(cells, looksNumeric) && slices.ContainsFunc(cells, isWord):
			if len(cells) >= t.width {
				firstNumbers = -1
			}
		case isWord(cells[0]) && len(cells) != t.width:
			if firstNumbers < 0 {
				firstNumbers = first
			}
		case firstNumbers >= 0:
			return firstNumbers
		default:
			return first
		}
	}
	return first
}

func isWord(cell string) bool { return !isMissing(cell) && !looksNumeric(cell) }

func countsFromZero(cells []string) bool {
	for i, cell := range cells {
		if cell != strconv.Itoa(i) {
			return false
		}
	}
	return len(cells) > 1
}

func unclosed(r record) error { return fmt.Errorf("line %d: a quote opens and never closes", r.line) }

// rows yields the records that hold data.
func (t *table) rows() iter.Seq[record] {
	return func(yield func(record) bool) {
		for r := range records(t.text, t.separator) {
			if !r.comment && r.line >= t.firstLine && !yield(r) {
				return
			}
		}
	}
}
