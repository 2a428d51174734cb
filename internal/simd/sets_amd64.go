//go:build !purego

package simd

import (
	"maps"

	"golang.org/x/sys/cpu"
)

//go:generate go run -C gen . -out ../kernels_amd64.s

func accelerated() []*Set {
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return nil
	}
	avx2 := portable()
	avx2.Name, avx2.tiles, avx2.dots = "avx2", tilesAVX2, [2]dots{dotsF32AVX2, dotsF64AVX2}
	avx2.fill, avx2.transpose, avx2.philox, avx2.keep = fillAVX2, transposeAVX2, philoxAVX2, keepAVX2
	maps.Copy(avx2.kernels, avx2Kernels)
	maps.Copy(avx2.folds, avx2Folds)
	if !cpu.X86.HasAVX512F || !cpu.X86.HasAVX512DQ {
		return []*Set{avx2}
	}
	avx512 := *avx2
	avx512.Name, avx512.tiles = "avx512", tilesAVX512
	return []*Set{avx2, &avx512}
}
