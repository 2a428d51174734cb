package cuda

import (
	"errors"

	codegen "github.com/nnc-compiler/nnc/codegen/cuda"
	"github.com/nnc-compiler/nnc/internal/kernel"
)

func generate(*kernel.Plan) (*codegen.Module, error) {
	return nil, errors.New("runtime/cuda/generate.go is not yet connected to codegen/cuda's Generate and Source")
}

func sourcesOf(module *codegen.Module) []source {
	sources := make([]source, len(module.Functions))
	for i, f := range module.Functions {
		sources[i] = source{f.Name, f.Code}
	}
	return sources
}
