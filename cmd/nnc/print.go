package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"
)

// printJSON prints value on one line.
func printJSON(cmd *cobra.Command, value any) error {
	return json.NewEncoder(cmd.OutOrStdout()).Encode(value)
}

// number is a float that JSON spells as null if it is not finite.
type number float64

func (n number) MarshalJSON() ([]byte, error) {
	if math.IsNaN(float64(n)) || math.IsInf(float64(n), 0) {
		return []byte("null"), nil
	}
	return json.Marshal(float64(n))
}

// printTable aligns the tab-separated cells of each line.
func printTable(w io.Writer, lines []string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, strings.Join(lines, "\n")+"\n"); err != nil {
		return err
	}
	return table.Flush()
}

// plain joins users' names, and quotes those that could disturb a terminal or a table.
func plain(names ...string) string {
	shown := make([]string, len(names))
	for i, name := range names {
		if shown[i] = name; strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
			shown[i] = strconv.Quote(name)
		}
	}
	return strings.Join(shown, ", ")
}

func byteSize(bytes int) string {
	for i, unit := range []string{"GB", "MB", "kB"} {
		if scale := math.Pow(1000, float64(3-i)); float64(bytes) >= scale {
			return fmt.Sprintf("%.1f %s", float64(bytes)/scale, unit)
		}
	}
	return fmt.Sprintf("%d bytes", bytes)
}

// count spells n with its noun.
func count[N int | int64](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
