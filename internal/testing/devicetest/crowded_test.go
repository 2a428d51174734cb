package devicetest

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	codegen "github.com/nnc-compiler/nnc/codegen/cuda"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/target"
	"github.com/nnc-compiler/nnc/internal/testing/hostcuda"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
	"github.com/nnc-compiler/nnc/passes"
	"github.com/nnc-compiler/nnc/runtime"
	"github.com/nnc-compiler/nnc/runtime/cuda"
)

// crowdedCase has a product of each kind of tile.
type crowdedCase struct {
	arch      int
	dtype     ir.DType
	precision kernel.Precision
	mark      string // in the code for a crowd, if the graph has the first seeds' sizes
}

var crowdedCases = []crowdedCase{
	{90, ir.F32, kernel.Strict, "TileInTurns<TensorTile<double"},
	{86, ir.F32, kernel.Strict, "TileInTurns<ScalarTile<float"},
	{80, ir.F32, kernel.TF32, "TileInTurns<TensorTile<float"},
	{80, ir.BF16, kernel.Strict, "TileInTurns<HalfTile"},
	{90, ir.F64, kernel.Strict, "TileInTurns<TensorTile<double"},
	{90, ir.BF16, kernel.Strict, "Consumer<"},
}

// layers has two products that share a kernel, one of a computed operand, and a convolution. Its values are
// not whole, so that another order of a sum gives other bits.
func (c crowdedCase) layers(t *testing.T, r trial) (*ir.Graph, tensors) {
	random, given := r.random(), tensors{}
	size := func(n int) int { return n }
	if r.seed >= len(crowdedCases) {
		size = func(n int) int { return r.size(1, 3)*n/2 + extent(random, n) }
	}
	return build(t, func(b *ir.Builder) {
		input := func(name string, shape ...int) *ir.Node {
			given[name] = filled(c.dtype, shape, func(int) float64 { return random.NormFloat64() })
			return b.Input(name, c.dtype, shape...)
		}
		rows, depth, cols, channels := size(128), size(200), size(128), size(16)
		x := input("x", rows, depth)
		gate, up := nn.Affine(b, x, input("gate", cols, depth), nil), nn.MatMul(b, x, input("up", depth, cols))
		b.Output("y", nn.MatMul(b, b.Permute(b.Mul(gate, up), 1, 0), b.Apply(ir.OpRelu, input("down", rows, size(256)))))
		window := nn.Window{Size: []int{3, 3}, Padding: []int{1, 1}}
		b.Output("z", nn.Convolve(b, input("image", 1, channels, 8, size(16)), input("filter", size(64), channels, 3, 3), nil, window, 1))
	}), given
}

func TestCrowdedPlansGiveTheSameBits(t *testing.T) {
	trials(t, len(crowdedCases), func(t *testing.T, r trial) {
		c := crowdedCases[r.seed%len(crowdedCases)]
		g, given := c.layers(t, r)
		card := target.OfArch(c.arch)
		card.Processors = 16
		if r.seed < len(crowdedCases) {
			plan, alone := generate(t, g, passes.Options{Target: card, Precision: c.precision})
			plan.Crowded = true
			module, err := codegen.Generate(plan)
			check(t, err)
			if !slices.ContainsFunc(module.Functions, func(f codegen.Function) bool {
				return strings.Contains(f.Code, c.mark) && !slices.ContainsFunc(alone.Functions, func(a codegen.Function) bool { return a.Name == f.Name && a.Blocks <= f.Blocks })
			}) {
				t.Errorf("no kernel that contains %q has fewer blocks in a crowd", c.mark)
			}
			t.Run("assembles", func(t *testing.T) { compileWithNVRTC(t, module, c.arch) })
		}
		configs := []config{{name: "cuda-crowded", open: cuda.Open, target: card}, {name: "cuda-crowded-whole", open: cuda.Open}}
		if !r.large {
			configs = append(configs, config{name: "host-crowded", open: func() (runtime.Device, error) { return hostcuda.Open(card) }})
		}
		on(t, configs, func(d device) {
			alone := d.startAt(c.precision, g, given).run(1)
			d.config.crowded = true
			for name, got := range d.startAt(c.precision, g, given).run(1) {
				if !bytes.Equal(got.Data, alone[name].Data) {
					d.Errorf("%s has other bits in a crowd", name)
				}
			}
		})
	})
}
