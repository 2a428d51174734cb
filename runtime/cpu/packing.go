package cpu

import (
	"crypto/sha256"
	"slices"
	"sync"
	"unsafe"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/support/hostmem"
	"github.com/nnc-compiler/nnc/ir"
)

// packingBudget returns how many bytes of packed weights a plan may have before its plain products go without.
// Packing is a second copy. Most of a convolutional net's products are 1×1 convolutions of few rows, which need it.
func packingBudget(g *ir.Graph) int {
	if slices.ContainsFunc(g.Nodes, func(n *ir.Node) bool { return n.Op == ir.OpWindow }) {
		return 512 << 20
	}
	budget := 20 << 20
	for _, s := range g.States {
		budget += s.Node.Bytes() / 4
	}
	return budget
}

// PackedBytes returns the size of the program's packed weights.
func (p *program) PackedBytes() int { return p.packedBytes }

// packedWeights is a stage's weights in the order that its kernels read. Weights that the plan leaves
// alone are packed when they change, into memory that all plans of a device and its forks share.
type packedWeights struct {
	buffer *kernel.Buffer
	bytes  int
	layout [sha256.Size]byte
	phase  phase // does the packing
	area   area
	ones   unsafe.Pointer // if not nil, it stands for all of that
}

func (p *packedWeights) memory(w *worker) unsafe.Pointer {
	if p.ones != nil {
		return p.ones
	}
	return p.area.find(w, 0)
}

// keepPacked has the device keep the weights from step to step.
func (c *compiler) keepPacked(p *packedWeights) {
	p.area.backing = c.newLasting(0)
	c.packed, c.packedBytes = append(c.packed, p), c.packedBytes+p.bytes
}

// isSteady reports whether no step of the plan writes b.
func (c *compiler) isSteady(b *kernel.Buffer) bool {
	return b.Storage == kernel.Constant || b.Storage == kernel.State && !c.updated[b]
}

type packKey struct {
	source  unsafe.Pointer
	version uint64
	layout  [sha256.Size]byte
}

// packs holds the packed weights that some program uses.
type packs struct {
	sync.Mutex
	byKey map[packKey]*pack
}

type pack struct {
	once  sync.Once
	data  unsafe.Pointer
	free  func() error // nil if data is on the heap
	users int
}

func (s *packs) take(key packKey) *pack {
	s.Lock()
	defer s.Unlock()
	if s.byKey == nil {
		s.byKey = map[packKey]*pack{}
	}
	if s.byKey[key] == nil {
		s.byKey[key] = &pack{}
	}
	s.byKey[key].users++
	return s.byKey[key]
}

func (s *packs) release(key packKey) {
	s.Lock()
	defer s.Unlock()
	shared := s.byKey[key]
	if shared.users--; shared.users == 0 {
		if delete(s.byKey, key); shared.free != nil {
			_ = shared.free() // unmapping a whole mapping does not fail
		}
	}
}

func (p *program) releasePack(i int) {
	if block := &p.blocks[p.packed[i].area.backing]; *block != nil {
		p.device.packs.release(p.packKeys[i])
		*block = nil
	}
}

// Versions implements hostdevice.Watcher.
func (p *program) Versions(states []uint64) { p.versions = states }

// repack brings the packed weights up to date. It does not heed a stop, since other programs may wait for them.
func (p *program) repack() {
	for i, weights := range p.packed {
		block := &p.blocks[weights.area.backing]
		key := packKey{source: p.buffers[weights.buffer.ID], layout: weights.layout}
		if weights.buffer.Storage == kernel.State {
			key.version = p.versions[weights.buffer.Slot]
		}
		if *block != nil && key == p.packKeys[i] {
			continue
		}
		p.releasePack(i)
		shared := p.device.packs.take(key)
		shared.once.Do(func() {
			if pages, free, err := hostmem.Pages(weights.bytes + 4); err == nil { // a kernel is given the address after its panel
				shared.data, shared.free = start(pages), free
			} else {
				shared.data = aligned(weights.bytes)
			}
			*block = shared.data
			p.device.pool().Run(packJob{p, weights}, weights.phase.tasks)
		})
		p.packKeys[i], *block = key, shared.data
	}
}

type packJob struct {
	program *program
	weights *packedWeights
}

func (j packJob) Do(worker, task int) { j.weights.phase.run(j.program.workers[worker], task) }
