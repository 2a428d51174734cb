package cuda

import (
	"math"

	"github.com/nnc-compiler/nnc/internal/kernel"
)

// sweepProblem is what the tiling of an attention task depends on.
type sweepProblem struct {
	batch, rows, cols  int
	rowBytes, colBytes int // of the panels, for each line
	scores, masks      int
	sums               []int // the padded features of each
	leastGroups        int
	doubles            bool // sums pass through f64
	crossingBytes      int  // of one weight, if a sum is crosswise
}

// sweepTiling gives each warp 16 rows, and `groups` groups of 8 columns in each slab.
type sweepTiling struct {
	rowWarps, groups, buffers int
}

const warps = threads / 32

func (t sweepTiling) slices() int { return warps / t.rowWarps }
func (t sweepTiling) height() int { return 16 * t.rowWarps }
func (t sweepTiling) slab() int   { return 8 * t.groups * t.slices() }

// maskBytes is the size of one dropout mask for a slab, at a bit for each pair.
func (t sweepTiling) maskBytes() int { return t.height() * t.slab() / 8 }

func (t sweepTiling) slabBytes(p sweepProblem) int {
	return t.slab()*p.colBytes + p.masks*t.maskBytes()
}

// crossingAt is where the weights of a crosswise sum lie, after the panels.
func (t sweepTiling) crossingAt(p sweepProblem) int {
	return t.height()*p.rowBytes + t.buffers*t.slabBytes(p)
}

func (t sweepTiling) sharedBytes(p sweepProblem) int {
	bytes := t.crossingAt(p) + t.height()*(t.slab()+8)*p.crossingBytes
	for _, features := range p.sums {
		bytes = max(bytes, 16*warps*spillStride(features)*4)
	}
	return bytes
}

func spillStride(features int) int { return features + 8 }

// registers counts those that hold a thread's scores and sums.
func (t sweepTiling) registers(p sweepProblem) int {
	count := 4 * t.groups * p.scores
	for _, features := range p.sums {
		count += features / 2
	}
	if p.doubles {
		count += 32 + 8*t.groups
	}
	return count
}

func (t sweepTiling) blocksPerProcessor(p sweepProblem, target kernel.Target) int {
	// A crosswise sum of floats needs further registers for its operands.
	if t.registers(p)+p.crossingBytes/4*16 <= 96 && 2*t.sharedBytes(p)+1024 <= target.SharedBytes {
		return 2
	}
	return 1
}

// time ranks tilings. Its unit is a warp's work on one group.
func (t sweepTiling) time(p sweepProblem, target kernel.Target) float64 {
	blocks, slabs := p.batch*ceilDiv(p.rows, t.height()), float64(ceilDiv(p.cols, t.slab()))
	queued := ceilDiv(blocks, target.Processors)
	work := slabs * (float64(t.groups) + 1 + float64(t.slab())/32)
	waits := 6 + slabs*float64(5-2*t.buffers)
	return float64(queued)*work + float64(ceilDiv(queued, t.blocksPerProcessor(p, target)))*(waits+work/2)
}

// tileSweep picks the tiling that is predicted to be fastest. If none fits, the launch is refused for its shared memory.
func tileSweep(p sweepProblem, target kernel.Target) sweepTiling {
	best, least := sweepTiling{rowWarps: warps, groups: 2, buffers: 1}, math.Inf(1)
	for rowWarps := warps; rowWarps > 0; rowWarps /= 2 {
		for groups := 8; groups >= p.leastGroups; groups /= 2 {
			for buffers := 2; buffers > 0; buffers-- {
				t := sweepTiling{rowWarps, groups, buffers}
				if t.sharedBytes(p) > target.SharedBytes || t.registers(p) > 176 || buffers == 2 && t.slab() >= p.cols {
					continue
				}
				if p.crossingBytes > 0 && (t.height() < p.rows || t.slab() < 16) {
					continue
				}
				if time := t.time(p, target); time < least {
					best, least = t, time
				}
			}
		}
	}
	return best
}
