package cuda

import (
	codegen "github.com/nnc-compiler/nnc/codegen/cuda"
	"github.com/nnc-compiler/nnc/internal/kernel"
)

func generate(plan *kernel.Plan) (*codegen.Module, error) {
	return codegen.Generate(plan)
}

func sourcesOf(module *codegen.Module) []source {
	sources := make([]source, len(module.Functions))
	for i, f := range module.Functions {
		sources[i] = source{f.Name, f.Source()}
	}
	return sources
}
