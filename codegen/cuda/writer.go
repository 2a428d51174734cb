package cuda

import (
	"fmt"
	"strings"
)

// writer builds indented C.
type writer struct {
	strings.Builder
	depth int
}

func (w *writer) line(format string, args ...any) {
	w.WriteString(strings.Repeat("  ", w.depth))
	_, _ = fmt.Fprintf(w, format, args...)
	w.WriteByte('\n')
}

// open starts a block after a heading, which may be empty.
func (w *writer) open(format string, args ...any) {
	w.line("%s", strings.TrimSpace(fmt.Sprintf(format, args...)+" {"))
	w.depth++
}

func (w *writer) close() { w.closeWith("") }

func (w *writer) closeWith(suffix string) {
	w.depth--
	w.line("}%s", suffix)
}

// loop opens a block in which the variable runs from 0 to count, unrolled by the given factor.
func (w *writer) loop(ctype, variable string, count, unroll int) {
	switch {
	case count == 1:
		w.open("")
		w.line("constexpr int %s = 0;", variable)
		return
	case unroll >= count:
		w.line("#pragma unroll")
	default:
		w.line("#pragma unroll %d", unroll)
	}
	w.open("for (%s %s = 0; %[2]s < %d; %[2]s++)", ctype, variable, count)
}

// branch appends arm i of an if-else chain of count arms, and returns w.
func (w *writer) branch(arm *writer, i, count int, condition string) *writer {
	switch {
	case count == 1:
	case i == 0:
		w.line("if (%s) {", condition)
	case i < count-1:
		w.line("} else if (%s) {", condition)
	default:
		w.line("} else {")
	}
	w.WriteString(arm.String())
	if count > 1 && i == count-1 {
		w.line("}")
	}
	return w
}

// allOf joins conditions, of which some may be empty, with &&.
func allOf(conditions ...string) string {
	var given []string
	for _, c := range conditions {
		if c != "" {
			given = append(given, c)
		}
	}
	return strings.Join(given, " && ")
}

func orTrue(condition string) string {
	if condition == "" {
		return "true"
	}
	return condition
}

func zeroUnless(condition, value string) string {
	if condition == "" {
		return value
	}
	return condition + " ? " + value + " : 0"
}

// when spells the start of a statement that runs only if the condition, which may be empty, holds.
func when(condition string) string {
	if condition == "" {
		return ""
	}
	return "if (" + condition + ") "
}
