package hostcuda

import (
	"errors"

	"github.com/nnc-compiler/nnc/codegen/cuda"
	"github.com/nnc-compiler/nnc/internal/kernel"
)

func generate(*kernel.Plan) (string, []cuda.Function, error) {
	return "", nil, errors.New("internal/hostcuda/generate.go is not yet connected to codegen/cuda's Generate and Source")
}
