package kernels

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestMultiply(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	matrix := func(rows, cols int) Matrix[float32] {
		data := make([]float32, rows*cols+1)
		for i := range data {
			data[i] = float32(r.IntN(9) - 4) // small integers, so that sums are exact
		}
		return []Matrix[float32]{{data, 1, cols, 1}, {data, 0, 1, rows}, {data, rows * cols, -cols, -1}}[r.IntN(3)]
	}
	for _, size := range [][3]int{{1, 1, 1}, {1, 70, 2100}, {3, 64, 300}, {90, 2, 33}, {13, 17, 513}, {400, 130, 170}} {
		m, n, k := size[0], size[1], size[2]
		for round := range min(12, 2+1e6/(m*n*k)) {
			a, b, got, want := matrix(m, k), matrix(k, n), make([]float32, m*n), make([]float32, m*n)
			w := Begin(round % 2)
			Multiply(w, got, a, b, m, n, k)
			for i := range want {
				for j := range k {
					want[i] += a.Data[a.Start+i/n*a.Row+j*a.Col] * b.Data[b.Start+j*b.Row+i%n*b.Col]
				}
			}
			if err := w.End(); err != nil || !slices.Equal(want, got) {
				t.Fatalf("size %v: %v %s", size, err, Diff(want, got))
			}
		}
	}
}

func TestMultiplyChecksBounds(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("a short operand was read")
		}
	}()
	x := make([]float64, 4)
	Multiply(Begin(1), x, Matrix[float64]{x, 0, 2, 1}, Matrix[float64]{x, 1, 2, 1}, 2, 2, 2)
}

func TestWorkspaceReusesMemoryAndNeverSharesIt(t *testing.T) {
	w := new(Workspace)
	cycle := func() {
		a, b := Take[uint8](w, 1001), Take[float64](w, 30)
		Give(w, a)
		c, empty := Take[int32](w, 200), Take[bool](w, 0)
		b[29] = 1
		if clear(c); b[29] != 1 || len(c) != 200 || len(empty) != 0 {
			t.Error("two buffers overlap, or one has the wrong length")
		}
		Give(w, b)
		Give(w, c)
		Give(w, empty)
	}
	if allocations := testing.AllocsPerRun(10, cycle); allocations != 0 {
		t.Errorf("a cycle makes %g allocations", allocations)
	}
}

func TestDiffWithin(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	want := []float64{100, 0, nan, inf}
	for message, got := range map[string][]float64{
		"":                            {100, 0.5, nan, inf},
		"element 1 is 2, want 0":      {100, 2, nan, inf},
		"element 1 is NaN, want 0":    {100, nan, nan, inf},
		"element 2 is 0, want NaN":    {100, 0, 0, inf},
		"element 3 is 100, want +Inf": {100, 0, nan, 100},
		"1 elements, want 4":          {100},
	} {
		if diff := cmp.Diff(message, DiffWithin(want, got, 0.01)); diff != "" {
			t.Error(diff)
		}
	}
}
