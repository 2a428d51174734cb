package hostcuda

import (
	"github.com/nnc-compiler/nnc/codegen/cuda"
	"github.com/nnc-compiler/nnc/internal/kernel"
)

func generate(plan *kernel.Plan) (string, []cuda.Function, error) {
	module, err := cuda.Generate(plan)
	if err != nil {
		return "", nil, err
	}
	return module.Source(), module.Functions, nil
}
