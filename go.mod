module github.com/nnc-compiler/nnc

go 1.26.0

require (
	github.com/ebitengine/purego v0.11.3
	github.com/google/go-cmp v0.7.0
)

require golang.org/x/sys v0.51.0
