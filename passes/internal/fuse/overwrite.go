package fuse

import (
	"cmp"
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/kernel/rowwise"
)

// overwriteRows lets a task over rows store a result where it read a matrix that nothing needs
// afterwards. The gradient of a vocabulary's logits then takes their place. It returns the buffer
// whose bytes each such result has, and extends that buffer's life.
func (c *Compilation) overwriteRows(lives map[*kernel.Buffer]*lifetime) map[*kernel.Buffer]*kernel.Buffer {
	type use struct {
		*kernel.Buffer
		level int
	}
	users := map[use]int{}
	for _, u := range c.Units {
		for _, b := range u.Reads {
			for level := range 1 + u.lag {
				users[use{b, u.level + level}]++
			}
		}
	}
	homes := map[*kernel.Buffer]*kernel.Buffer{}
	for _, u := range c.Units {
		if !u.Rowwise || u.lag > 0 {
			continue
		}
		s, taken := rowwise.Find(u.Stages(), c.Target), slices.Clone(u.Writes)
		for _, store := range s.Last().Stores {
			result := store.Buffer
			at := slices.IndexFunc(u.Reads, func(b *kernel.Buffer) bool {
				return b.Storage == kernel.Arena && b.DType == result.DType && b.Len == result.Len && !slices.Contains(taken, b) &&
					lives[b].last == u.level && users[use{b, u.level}] == 1 && s.CanOverwrite(b, store.Index)
			})
			if at < 0 || result.Storage != kernel.Arena || lives[result].first != u.level {
				continue
			}
			homes[result], taken = cmp.Or(homes[u.Reads[at]], u.Reads[at]), append(taken, u.Reads[at])
			lives[homes[result]].last = lives[result].last
		}
	}
	return homes
}
