package main

import (
	"cmp"
	"math"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/nnc-compiler/nnc"
	"github.com/nnc-compiler/nnc/ir"
)

// warmUps is how many shapes run before any is timed.
const warmUps = 8

func (b *bench) randomShapes() func() nnc.Tensors {
	random := rand.New(rand.NewPCG(1, 2))
	return func() nnc.Tensors { return b.inputs(1+random.IntN(b.batch), 1+random.IntN(b.length)) }
}

// compile times the warming of all batches and lengths, and of each random shape alone. It runs nothing.
func (b *bench) compile() (result, error) {
	r, ranged, next := result{}, b.options, b.randomShapes()
	ranged.Ranges = map[string]nnc.Range{}
	for name, size := range b.sizesOf(b.inputs(b.batch, b.length)) {
		ranged.Ranges[name] = nnc.Range{Low: 1, High: size}
	}
	warm := func(options nnc.Options, dims map[string]int) (float64, error) {
		return timed(func() error {
			return b.with(options, func(program *nnc.Program) error { return program.Warm(b.ctx, dims) })
		})
	}
	ms, err := warm(ranged, nil)
	each := make([]float64, b.count)
	for i := 0; i < b.count && err == nil; i++ {
		each[i], err = warm(b.options, b.sizesOf(next()))
	}
	r["ranges_ms"], r["one_shape_p50_ms"] = ms, percentile(each, 50)
	return r, err
}

func (b *bench) sizesOf(inputs nnc.Tensors) map[string]int {
	sizes := map[string]int{}
	for _, port := range b.model.Signature().Inputs {
		for axis, dim := range port.Shape {
			if dim.Name != "" {
				sizes[dim.Name] = inputs[port.Name].Shape[axis]
			}
		}
	}
	return sizes
}

// shapes compares the first call of each random shape with the second. It does so again into outputs that were
// made ahead, which leaves their allocation out. That pass keeps nothing, so it gives the heap.
func (b *bench) shapes() (result, error) {
	types := make([]map[string]ir.Type, warmUps+b.count)
	fresh, _, err := b.eachShape(func(program *nnc.Program, i int, inputs nnc.Tensors) (float64, error) {
		outputs := nnc.Tensors{}
		ratio, err := b.firstOverSecond(program, inputs, outputs, nil)
		types[i] = typesOf(outputs)
		return ratio, err
	})
	if err != nil {
		return nil, err
	}
	into, heap, err := b.eachShape(func(program *nnc.Program, i int, inputs nnc.Tensors) (float64, error) {
		outputs := tensorsOf(types[i])
		return b.firstOverSecond(program, inputs, outputs, outputs)
	})
	if err != nil {
		return nil, err
	}
	runtime.KeepAlive(types) // so that both readings of the heap count it
	return result{
		"first_over_second_p50": percentile(fresh, 50), "first_over_second_p90": percentile(fresh, 90), "first_over_second_most": percentile(fresh, 100),
		"first_over_second_p50_into": percentile(into, 50), "first_over_second_p90_into": percentile(into, 90), "heap_mb": heap,
	}, nil
}

// eachShape measures random shapes on a new program. It returns the results after the warm-up, and the heap before and after those.
func (b *bench) eachShape(measure func(*nnc.Program, int, nnc.Tensors) (float64, error)) (results []float64, heap [2]float64, err error) {
	results, next := make([]float64, warmUps+b.count), b.randomShapes()
	err = b.with(b.options, func(program *nnc.Program) (err error) {
		for i := 0; i < len(results) && err == nil; i++ {
			if i == warmUps {
				time.Sleep(b.pause)
				heap[0] = heapMB()
			}
			results[i], err = measure(program, i, next())
		}
		heap[1] = heapMB()
		return err
	})
	return results[warmUps:], heap, err
}

func (b *bench) firstOverSecond(program *nnc.Program, inputs, firstOutputs, secondOutputs nnc.Tensors) (float64, error) {
	first, err := b.call(program, inputs, firstOutputs)
	second, failure := b.call(program, inputs, secondOutputs)
	return first / second, cmp.Or(err, failure)
}

func typesOf(tensors nnc.Tensors) map[string]ir.Type {
	types := map[string]ir.Type{}
	for name, t := range tensors {
		types[name] = t.Type
	}
	return types
}

// tensorsOf returns tensors whose pages the system has already mapped.
func tensorsOf(types map[string]ir.Type) nnc.Tensors {
	tensors := nnc.Tensors{}
	for name, t := range types {
		tensors[name] = ir.NewTensor(t.DType, t.Shape...)
		clear(tensors[name].Data)
	}
	return tensors
}

func heapMB() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / 1e6
}

// padding compares a padded plan with an exact one at each random shape. They take turns, and the fastest call of each counts.
func (b *bench) padding() (result, error) {
	var ratios []float64
	var all []result
	exact, next := b.options, b.randomShapes()
	exact.ExactShapes, exact.MaxPlans = true, 1
	err := b.with(b.options, func(padded *nnc.Program) error {
		return b.with(exact, func(exact *nnc.Program) error {
			if _, err := b.call(padded, b.inputs(1, 1), nil); err != nil { // the first shape has an exact plan
				return err
			}
			for range b.count {
				inputs, outputs, least, spent := next(), nnc.Tensors{}, [2]float64{math.Inf(1), math.Inf(1)}, 0.0
				for round := 0; round < 3 || round < 30 && spent < 200; round++ {
					for i, program := range []*nnc.Program{padded, exact} {
						ms, err := b.call(program, inputs, outputs)
						if err != nil {
							return err
						}
						if least[i] = min(least[i], ms); round > 0 {
							spent += ms
						}
					}
				}
				ratios = append(ratios, least[0]/least[1])
				all = append(all, result{"shape": inputs[b.model.Signature().Inputs[0].Name].Shape, "padded_ms": least[0], "exact_ms": least[1]})
			}
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	return result{"padded_over_exact_p50": percentile(ratios, 50), "padded_over_exact_p90": percentile(ratios, 90), "shapes": all}, nil
}
