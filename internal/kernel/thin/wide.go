package thin

import (
	"math"
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
)

// Limits on a Wide stream. Clusters of two can fill any chip, and a thread's sums and input must fit its registers.
const (
	mostSplit     = 2
	mostTiles     = 8
	mostRegisters = 192
)

// wide returns a stream whose input passes through registers. Every pass reads the input from the cache again, so
// passes should be wide, and where that leaves too few for the chip, clusters share the terms. Of all
// shapes it takes the one in which the busiest block reads least. For 32 rows by 4,096 columns on 132 multiprocessors:
//
//	128 blocks of 32 columns and all terms     read as many bytes of input as of weights
//	128 blocks of 64 columns and half of them  read half as many
func (p *Product) wide(t kernel.Target, all []*Product) (best Stream) {
	least := math.MaxInt
	for split := 1; split <= mostSplit; split *= 2 {
		if split > 1 && !canSplit(t, all, split) {
			break
		}
		for tiles := 1; tiles <= mostTiles; tiles++ {
			streams, bytes := sideBySide(t, all, split, tiles)
			if bytes < least || best.Product == nil {
				best, least = streams[slices.Index(all, p)], bytes
			}
		}
	}
	return best
}

func canSplit(t kernel.Target, all []*Product, split int) bool {
	return t.HasClusterStores() && split <= t.LargestCluster() &&
		!slices.ContainsFunc(all, func(p *Product) bool { return p.Rows%split != 0 || p.unplaced(t, all).Feed != Wide })
}

// sideBySide gives the products of a kernel Wide streams of one shape. It also returns what the busiest block reads, or MaxInt if they do not fit.
func sideBySide(t kernel.Target, all []*Product, split, tiles int) (streams []Stream, most int) {
	for _, p := range all {
		streams = append(streams, Stream{Product: p, Feed: Wide, RowGroups: 1, Split: split, Tiles: tiles})
	}
	blocks := func(each int) (count int) {
		for i, s := range streams {
			streams[i].Blocks = ceilDiv(s.passes(), each)
			count += streams[i].Blocks
		}
		return count
	}
	room := max(t.Processors/split, len(all))
	each := ceilDiv(blocks(1), room)
	for blocks(each) > room {
		each++
	}
	for i := range streams {
		s := &streams[i]
		s.fit(t.SharedBytes, s.wideStages())
		// The slots of a pass's last step wait for its sums, so the ring needs some more.
		if split > 1 && each > 1 || s.Stages < min(s.slots(), tiles+2) || s.SharedBytes() > t.SharedBytes || s.registers() > mostRegisters {
			most = math.MaxInt
		}
		most = max(most, s.slots()*tileLines*stepBytes+s.slots()/tiles*s.Rows*2*s.stepTerms())
	}
	return streams, most
}

// wideStages bounds the ring, whose memory is taken from the cache that the input passes through. A step of codes has more input.
func (s Stream) wideStages() int {
	if s.Weights[0].Scale != nil {
		return 8
	}
	return 10
}

// registers counts a thread's sums and its input, which is read a step ahead if that is small.
func (s Stream) registers() int {
	rowTiles := ceilDiv(s.Rows, 8)
	input := rowTiles * s.Weights[0].Codes.PerVector()
	if input <= 64 {
		input *= 2
	}
	return 4*s.Tiles*rowTiles + input
}
