module github.com/nnc-compiler/nnc

go 1.26
