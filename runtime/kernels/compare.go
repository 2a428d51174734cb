package kernels

import (
	"fmt"
	"math"
)

// These serve the generated test.

// Diff describes the first difference between two tensors, or returns "".
func Diff[T Element](want, got []T) string {
	return diff(want, got, func(w, g T) bool { return w == g })
}

// DiffWithin is like Diff, but allows an error of tolerance times the largest finite value in want.
// NaN matches NaN.
func DiffWithin[T Float](want, got []T, tolerance float64) string {
	var largest float64
	for _, w := range want {
		if size := math.Abs(float64(w)); size < math.Inf(1) {
			largest = max(largest, size)
		}
	}
	return diff(want, got, func(w, g T) bool {
		return w == g || math.IsNaN(float64(w)) && math.IsNaN(float64(g)) || math.Abs(float64(w)-float64(g)) <= tolerance*largest
	})
}

func diff[T any](want, got []T, match func(w, g T) bool) string {
	if len(got) != len(want) {
		return fmt.Sprintf("%d elements, want %d", len(got), len(want))
	}
	for i := range want {
		if !match(want[i], got[i]) {
			return fmt.Sprintf("element %d is %v, want %v", i, got[i], want[i])
		}
	}
	return ""
}

// Widen converts 16-bit floats with FromBF16 or FromF16.
func Widen(bits []uint16, from func(uint16) float32) []float32 {
	wide := make([]float32, len(bits))
	for i, b := range bits {
		wide[i] = from(b)
	}
	return wide
}
