//go:build !amd64 || purego

package simd

func accelerated() []*Set { return nil }
