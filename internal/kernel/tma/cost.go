package tma

import (
	"cmp"
	"math"

	"github.com/nnc-compiler/nnc/internal/kernel"
)

// A model of one multiprocessor, in cycles at the clock that a busy chip holds.
const (
	busyClockHz      = 1.7e9
	launchCycles     = 4000 // from the end of one kernel to the first product of the next
	copyCycles       = 1900 // from a stage's release until it is full again
	loadCycles       = 700  // that an epilogue waits for the cache
	pairCycles       = 600  // to start and end a cluster
	drainCycles      = 250  // from a tile's last product to the next one's first, unless the consumers take turns
	chunkCycles      = 150  // for a warp to turn a chunk into rows
	chipCacheBytes   = 6600 // that the L2 cache gives all multiprocessors in a cycle
	portBytes        = 76   // that it gives one
	storeBytes       = 20   // that one can write to it, or read from it in an epilogue
	soleStoreBytes   = 12   // the same for one consumer
	sharedBytes      = 128  // that shared memory gives the tensor cores
	sharedIssueRate  = 90   // lanes of epilogue in a cycle, with both consumers at it
	soleIssueRate    = 70   // the same for one, beside the other's products
	baseInstructions = 3    // of an epilogue, for each result
)

func (s *Schedule) predict(t kernel.Target) float64 {
	rows, cols, busy := float64(s.Tile[0]), float64(s.Tile[1]), float64(s.Blocks)
	instructions := rows / 64 * float64(s.Slices())
	multiply := instructions * max(cols/2, (64+cols)*32/sharedBytes*1.1)
	rowWeight := 1.02 // the larger operand comes from further away
	if s.operandBytes(0) < s.operandBytes(1) {
		rowWeight = 0.98
	}
	fetched := kernel.MapRowBytes * (rowWeight*rows/float64(s.Cluster[1]) + float64(s.copiedCols())/float64(s.Cluster[0])) * float64(s.Slices()) / 4
	step := softMax(multiply, max(fetched*busy/chipCacheBytes, float64(s.StepBytes())/portBytes), copyCycles/float64(s.Stages-1))
	products := step * float64(ceilDiv(s.Steps(), s.Parts))

	results, issueRate, byteRate := rows*cols, float64(sharedIssueRate), float64(storeBytes)
	if s.PingPong {
		issueRate, byteRate = soleIssueRate, soleStoreBytes
	}
	epilogue := float64(s.Bands()*s.Tile[1]/s.Chunk()*chunkCycles) +
		softMax(results*float64(baseInstructions+s.Epilogue.Instructions+2*s.Epilogue.Totals)/issueRate, results*float64(s.Epilogue.Bytes)/byteRate, 0)

	if s.Epilogue.Loaded > 0 && !s.ReadsAhead() {
		epilogue += float64(s.Sums() / s.ResultsAtOnce() * loadCycles)
	}

	turns := float64(ceilDiv(s.Items(), s.Blocks/s.ClusterBlocks()))
	cycles := turns * (products + epilogue + drainCycles)
	if s.PingPong {
		cycles = products + epilogue + (turns-1)*softMax(products, (products+epilogue)/2, 0)
	}
	moved := extent(s.Batch) * extent(s.Lines[0]) * extent(s.Lines[1]) * s.Parts * s.Epilogue.Bytes
	for side, o := range s.Operands {
		moved += min(o.Buffer.Bytes(), s.operandBytes(side))
	}
	return launchCycles + float64(s.ClusterBlocks()-1)*pairCycles + softMax(cycles, memoryCycles(moved, t), 0)
}

func memoryCycles(bytes int, t kernel.Target) float64 {
	const sustained = 0.85
	return float64(bytes) / (sustained * cmp.Or(t.BytesPerSecond, kernel.Hopper.BytesPerSecond*float64(t.Processors)/132)) * busyClockHz
}

// softMax returns the time of three things that overlap, though not perfectly when they take about as long.
func softMax(a, b, c float64) float64 {
	longest := max(a, b, c)
	second := (a + b + c - longest - min(a, b, c)) / longest
	return longest * (1 + 0.15*second*second*second)
}

// BestParts returns into how many parts the sum of p should split, or 0 if p cannot run.
// Parts fill idle multiprocessors, at the price of a second kernel that adds them up.
func (p *Product) BestParts(t kernel.Target) int {
	whole := p.Schedules(Epilogue{Bytes: 4}, t)
	if len(whole) == 0 {
		return 0
	}
	results := extent(p.Batch) * extent(p.Lines[0]) * extent(p.Lines[1])
	best, least := 1, whole[0].Cycles
	for _, s := range whole {
		clusters := t.Processors / s.ClusterBlocks()
		for waves := 1; waves <= 3; waves++ {
			split, product := *s, *p
			if product.Parts = min(waves*clusters/s.Items(), s.Steps()/2); product.Parts < 2 {
				continue
			}
			split.Product, split.Stages = &product, 0
			if !split.fit(t) {
				continue
			}
			if cycles := split.Cycles + launchCycles + memoryCycles(4*results*product.Parts, t); cycles < least {
				best, least = product.Parts, cycles
			}
		}
	}
	return best
}

// Delay returns the cycles that p takes longer with one epilogue than with another.
func (p *Product) Delay(plain, richer Epilogue, t kernel.Target) float64 {
	all := p.Schedules(richer, t)
	if len(all) == 0 {
		return math.Inf(1)
	}
	return all[0].Cycles - p.Schedules(plain, t)[0].Cycles
}

// PassCycles returns the time of a further kernel that reads p's results in f32.
func (p *Product) PassCycles(t kernel.Target) float64 {
	return launchCycles + memoryCycles(4*extent(p.Batch)*extent(p.Lines[0])*extent(p.Lines[1]), t)
}
