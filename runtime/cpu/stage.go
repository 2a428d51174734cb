package cpu

import (
	"unsafe"

	"github.com/nnc-compiler/nnc/internal/kernel"
)

// Amounts of work, in rough cycles.
const (
	parallelWork = 30_000 // less than this stays on one thread
	taskWork     = 20_000
)

// stage is a compiled kernel.Stage: phases with a barrier after each.
type stage struct {
	time   int // position of Time in the coordinates
	phases []phase
	within []length // in a band: the stage is skipped unless something is left of each
}

// phase is work in independent tasks.
type phase struct {
	tasks int
	work  int
	once  bool // its result is the same in every iteration of the loop
	run   func(w *worker, task int)
}

// needs is the memory that a plan's stages take, at most.
type needs struct {
	registers, areas int
	pointers         int
	private, shared  int // bytes
	bands            bool
}

// area is scratch memory for one box of a stage. It belongs to a worker, or holds many boxes for all to share.
type area struct {
	slot    int
	offset  int
	bytes   int // of one box
	backing backing
}

// backing says where an area lies. From 0 up, it is a position among the lasting blocks.
type backing int

const (
	privateScratch backing = -1 - iota
	sharedScratch
)

// use points the worker at the area's memory for a box.
func (a *area) use(w *worker, box int) unsafe.Pointer {
	w.scratch[a.slot] = a.find(w, box)
	return w.scratch[a.slot]
}

func (a *area) find(w *worker, box int) unsafe.Pointer {
	switch a.backing {
	case privateScratch:
		return unsafe.Add(w.private, a.offset)
	case sharedScratch:
		return unsafe.Add(w.shared, w.part+a.offset+box*a.bytes)
	}
	return unsafe.Add(w.lasting[a.backing], box*a.bytes)
}

type stageCompiler struct {
	*compiler
	*space
	source  *kernel.Stage
	written map[*kernel.Buffer]bool // in the loop around the stage; nil outside loops
	sums    []location              // of each reduction
	taken   needs
}

func (c *compiler) compileStage(source *kernel.Stage, written map[*kernel.Buffer]bool) *stage {
	return c.compileWithin(source, boundsOf(source, written != nil), written)
}

func (c *compiler) compileWithin(source *kernel.Stage, bounds []kernel.Bound, written map[*kernel.Buffer]bool) *stage {
	space := newSpace(source, bounds)
	s := &stage{time: len(space.axes)}
	if len(bounds) > 0 {
		bounds, s.within = space.limit(bounds, c.plan.Lengths())
		source = source.Within(bounds)
	}
	sc := &stageCompiler{compiler: c, space: space, source: source, written: written, sums: make([]location, len(source.Reductions))}
	switch s.phases = sc.slidingPhases(); {
	case s.phases != nil:
	case len(source.Reductions) == 0:
		s.phases = sc.mapPhases()
	case sc.isProduct():
		s.phases = sc.productPhases()
	case sc.scattersRows():
		s.phases = sc.rowScatterPhases()
	default:
		s.phases = sc.reducePhases()
	}
	c.needs.areas, c.needs.private = max(c.needs.areas, sc.taken.areas), max(c.needs.private, sc.taken.private)
	c.needs.shared = max(c.needs.shared, sc.taken.shared)
	return s
}

// newArea reserves scratch memory that lasts while the stage runs. With no boxes, each worker has one of its own.
func (c *stageCompiler) newArea(bytes, boxes int) area {
	a := area{slot: c.taken.areas, backing: privateScratch, bytes: ceilDiv(bytes, 64) * 64}
	c.taken.areas++
	if boxes == 0 {
		a.offset, c.taken.private = c.taken.private, c.taken.private+a.bytes
	} else {
		a.offset, a.backing, c.taken.shared = c.taken.shared, sharedScratch, c.taken.shared+boxes*a.bytes
	}
	return a
}

// newLasting reserves a block that each program of the plan has for itself, and that outlasts the stage.
func (c *compiler) newLasting(bytes int) backing {
	c.lasting = append(c.lasting, bytes)
	return backing(len(c.lasting) - 1)
}

func (c *stageCompiler) stores() []sink {
	sinks := make([]sink, len(c.source.Stores))
	for i, s := range c.source.Stores {
		sinks[i] = sink{location: location{slot: s.Buffer.ID, dtype: s.Buffer.DType, index: c.rewrite(s.Index)}, value: s.Value, offset: s.Shift, stride: s.Stride}
	}
	return sinks
}

// cost estimates the cycles that the values take at the given number of points.
func cost(values []*kernel.Value, points int) int {
	eighths := 2
	for _, v := range values {
		switch v.Kind {
		case kernel.Apply:
			eighths += v.Op.Definition().Cost
		case kernel.Random:
			eighths += 8
		case kernel.Load:
			eighths += 2
		}
	}
	return eighths * points / 8
}

func (c *stageCompiler) mapPhases() []phase {
	axes := c.having(plain)
	points := c.points(axes)
	work := cost(c.source.Outer(), points)
	g := c.whole(axes)
	if work >= parallelWork && !c.inBand {
		g = c.grid(axes, max(points/min(work/taskWork+1, 256), tilePoints), 16)
	}
	store := c.storeBox(g.split(max(len(axes)-1, 0)))
	return []phase{{tasks: g.boxes, work: work, run: func(w *worker, task int) {
		if g.place(w, task) > 0 {
			store(w)
		}
	}}}
}
