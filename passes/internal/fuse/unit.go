package fuse

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/passes/internal/pass"
)

// Unit is a task in the making, and a node of the dependency graph that fusion contracts.
// Its level is above that of every unit before it, which proves the graph acyclic.
type Unit struct {
	kernel.Task
	Phase         int // as ir.Node's
	id, level     int
	lag           int // levels after its own that do not wait for it
	Reads, Writes []*kernel.Buffer
	before, After map[*Unit]bool
	Absorbed      bool
	Origin        string  // of a scan
	unrolled      bool    // its loop runs as launches
	cellTime      float64 // predicted, if it is a Cell
	load          workload
}

func NewUnit(steps ...kernel.Step) *Unit {
	u := &Unit{before: map[*Unit]bool{}, After: map[*Unit]bool{}}
	u.Steps = slices.DeleteFunc(steps, func(step kernel.Step) bool { return len(step.Stages) == 0 })
	for _, stage := range u.Stages() {
		for _, a := range stage.Accesses() {
			if a.Writes {
				u.Writes = pass.Union(u.Writes, a.Buffer)
			} else {
				u.Reads = pass.Union(u.Reads, a.Buffer)
			}
		}
	}
	return u
}

func (u *Unit) loops() bool {
	return slices.ContainsFunc(u.Steps, func(step kernel.Step) bool { return step.Iterations > 0 })
}

// SoleStage returns the unit's stage if it has one and no loop, or else nil.
func (u *Unit) SoleStage() *kernel.Stage {
	if len(u.Steps) != 1 || len(u.Steps[0].Stages) != 1 || u.loops() || u.Exchange != nil {
		return nil
	}
	return u.Steps[0].Stages[0]
}

// Link numbers units that are in a valid order, and puts each after the writers of what it reads.
func Link(units []*Unit) []*Unit {
	writers := map[*kernel.Buffer][]*Unit{}
	var exchange *Unit // the last one, which the next must follow on every rank
	linked := make([]*Unit, 0, len(units))
	for _, u := range units {
		u.id = len(linked)
		linked = append(linked, u)
		for _, b := range u.Reads {
			for _, w := range writers[b] {
				order(w, u)
			}
		}
		if u.Exchange != nil {
			if exchange != nil {
				order(exchange, u)
			}
			exchange = u
		}
		u.level = u.earliest(nil)
		u.inheritPhase()
		for _, b := range u.Writes {
			if !b.InParts {
				writers[b] = nil
			}
			writers[b] = append(writers[b], u)
		}
	}
	return linked
}

func order(first, second *Unit) { first.After[second], second.before[first] = true, true }

// earliest returns the lowest level that u could have if it did not wait for `except`.
func (u *Unit) earliest(except *Unit) int {
	level := 0
	for p := range u.before {
		if p != except {
			level = max(level, p.level+1)
		}
	}
	return level
}

// latest returns the last level at which no other unit needs u yet, or MaxInt if none does.
func (u *Unit) latest() int {
	level := math.MaxInt
	for next := range u.After {
		level = min(level, next.level-1)
	}
	return level
}

func byLevel(a, b *Unit) int { return cmp.Or(cmp.Compare(a.level, b.level), cmp.Compare(a.id, b.id)) }

// producers lists the units before u, latest first.
func (u *Unit) producers() []*Unit {
	return slices.SortedFunc(maps.Keys(u.before), func(a, b *Unit) int { return byLevel(b, a) })
}

// canJoin reports whether a and b can become one unit without delaying any other.
// That rules out a cycle too, with no search.
func canJoin(a, b *Unit) bool {
	if a.Phase != b.Phase || a.Exchange != nil || b.Exchange != nil {
		return false
	}
	level := max(a.earliest(b), b.earliest(a))
	for _, u := range []*Unit{a, b} {
		if level <= u.level {
			continue
		}
		for next := range u.After {
			if next != a && next != b && next.level <= level {
				return false
			}
		}
	}
	return true
}

// absorb gives u the edges and buffers of other, which leaves the graph. The caller merges the steps.
func (u *Unit) absorb(other *Unit) {
	for p := range other.before {
		delete(p.After, other)
		if p != u {
			order(p, u)
		}
	}
	for next := range other.After {
		delete(next.before, other)
		if next != u {
			order(u, next)
		}
	}
	u.Reads, u.Writes = pass.Union(u.Reads, other.Reads...), pass.Union(u.Writes, other.Writes...)
	u.level, other.Absorbed = u.earliest(nil), true
}

// Survivors returns the units still in the graph, in order, each at its earliest level.
func Survivors(units []*Unit) []*Unit {
	units = slices.DeleteFunc(units, func(u *Unit) bool { return u.Absorbed })
	slices.SortFunc(units, byLevel)
	for _, u := range units {
		u.level = u.earliest(nil)
	}
	slices.SortFunc(units, byLevel)
	return units
}

func VerifyUnits(units []*Unit) error {
	for _, u := range units {
		for p := range u.before {
			if p.Absorbed || p.level >= u.level || !p.After[u] {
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

func UnitsText(units []*Unit) string {
	var s strings.Builder
	for _, u := range units {
		fmt.Fprintf(&s, "level %d\n%v", u.level, &u.Task)
	}
	return s.String()
}
