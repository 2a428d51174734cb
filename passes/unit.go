package passes

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nnc-compiler/nnc/internal/kernel"
)

// unit is a task in the making, and a node of the dependency graph that fusion contracts.
// Its level is above that of every unit before it, which proves the graph acyclic.
type unit struct {
	kernel.Task
	id, level     int
	reads, writes []*kernel.Buffer
	before, after map[*unit]bool
	absorbed      bool
	origin        string  // of a scan
	unrolled      bool    // its loop runs as launches
	cellTime      float64 // predicted, if it is a Cell
	load          workload
}

func newUnit(steps ...kernel.Step) *unit {
	u := &unit{before: map[*unit]bool{}, after: map[*unit]bool{}}
	u.Steps = slices.DeleteFunc(steps, func(step kernel.Step) bool { return len(step.Stages) == 0 })
	for _, stage := range u.Stages() {
		for _, a := range stage.Accesses() {
			if a.Writes {
				u.writes = union(u.writes, a.Buffer)
			} else {
				u.reads = union(u.reads, a.Buffer)
			}
		}
	}
	return u
}

func union[T comparable](set []T, more ...T) []T {
	for _, item := range more {
		if !slices.Contains(set, item) {
			set = append(set, item)
		}
	}
	return set
}

func (u *unit) loops() bool {
	return slices.ContainsFunc(u.Steps, func(step kernel.Step) bool { return step.Iterations > 0 })
}

// soleStage returns the unit's stage if it has one and no loop, or else nil.
func (u *unit) soleStage() *kernel.Stage {
	if len(u.Steps) != 1 || len(u.Steps[0].Stages) != 1 || u.loops() {
		return nil
	}
	return u.Steps[0].Stages[0]
}

// link numbers units that are in a valid order, and puts each after the writers of what it reads.
func link(units []*unit) []*unit {
	writer := map[*kernel.Buffer]*unit{}
	linked := make([]*unit, 0, len(units))
	for _, u := range units {
		u.id = len(linked)
		linked = append(linked, u)
		for _, b := range u.reads {
			if w := writer[b]; w != nil {
				order(w, u)
			}
		}
		u.level = u.earliest(nil)
		for _, b := range u.writes {
			writer[b] = u
		}
	}
	return linked
}

func order(first, second *unit) { first.after[second], second.before[first] = true, true }

// earliest returns the lowest level that u could have if it did not wait for `except`.
func (u *unit) earliest(except *unit) int {
	level := 0
	for p := range u.before {
		if p != except {
			level = max(level, p.level+1)
		}
	}
	return level
}

func byLevel(a, b *unit) int { return cmp.Or(cmp.Compare(a.level, b.level), cmp.Compare(a.id, b.id)) }

// producers lists the units before u, latest first.
func (u *unit) producers() []*unit {
	return slices.SortedFunc(maps.Keys(u.before), func(a, b *unit) int { return byLevel(b, a) })
}

// canJoin reports whether a and b can become one unit without delaying any other.
// That rules out a cycle too, with no search.
func canJoin(a, b *unit) bool {
	level := max(a.earliest(b), b.earliest(a))
	for _, u := range []*unit{a, b} {
		if level <= u.level {
			continue
		}
		for next := range u.after {
			if next != a && next != b && next.level <= level {
				return false
			}
		}
	}
	return true
}

// absorb gives u the edges and buffers of other, which leaves the graph. The caller merges the steps.
func (u *unit) absorb(other *unit) {
	for p := range other.before {
		delete(p.after, other)
		if p != u {
			order(p, u)
		}
	}
	for next := range other.after {
		delete(next.before, other)
		if next != u {
			order(u, next)
		}
	}
	u.reads, u.writes = union(u.reads, other.reads...), union(u.writes, other.writes...)
	u.level, other.absorbed = u.earliest(nil), true
}

// survivors returns the units still in the graph, in order, each at its earliest level.
func survivors(units []*unit) []*unit {
	units = slices.DeleteFunc(units, func(u *unit) bool { return u.absorbed })
	slices.SortFunc(units, byLevel)
	for _, u := range units {
		u.level = u.earliest(nil)
	}
	slices.SortFunc(units, byLevel)
	return units
}

func verifyUnits(units []*unit) error {
	for _, u := range units {
		for p := range u.before {
			if p.absorbed || p.level >= u.level || !p.after[u] {
				return errors.New("the order of the stages is broken")
			}
		}
		for _, stage := range u.Stages() {
			if err := stage.Verify(); err != nil {
				return fmt.Errorf("the stage of %q: %w", stage.Nodes, err)
			}
		}
	}
	return nil
}

func unitsText(units []*unit) string {
	var s strings.Builder
	for _, u := range units {
		fmt.Fprintf(&s, "level %d\n%v", u.level, &u.Task)
	}
	return s.String()
}
