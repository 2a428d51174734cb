// Command serving measures a Program as a service uses it: on shapes that change, and from many goroutines.
//
//	go run ./bench/serving -device cpu shapes minilm.onnx
//
// It prints one line of JSON. docs/serving.md says what each measure is.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/nnc-compiler/nnc"
	"github.com/nnc-compiler/nnc/ir"
)

// bench is a model whose inputs have a batch and perhaps a length as their first two axes.
type bench struct {
	ctx                  context.Context
	model                *nnc.Model
	options              nnc.Options
	batch, length, count int
	callers              int
	pause                time.Duration
}

type result = map[string]any

var measures = map[string]func(*bench) (result, error){
	"compile": (*bench).compile, "shapes": (*bench).shapes, "padding": (*bench).padding,
	"beside": (*bench).beside, "load": (*bench).load, "generate": (*bench).generate, "repeat": (*bench).repeat,
}

func main() {
	if err := run(context.Background(), os.Args[1:], json.NewEncoder(os.Stdout)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string, out *json.Encoder) (err error) {
	b, flags := &bench{ctx: ctx}, flag.NewFlagSet("serving", flag.ContinueOnError)
	device, precision := flags.String("device", "cpu", "cpu or cuda"), flags.String("precision", "f32", "f32, tf32 or bf16")
	flags.IntVar(&b.batch, "batch", 32, "the largest batch")
	flags.IntVar(&b.length, "length", 512, "the largest length, or that of the prompt")
	flags.IntVar(&b.count, "count", 100, "how many shapes, calls or tokens to time")
	threads := flags.Int("threads", 0, "most CPU threads; 0 for all")
	flags.IntVar(&b.callers, "callers", 16, "goroutines that call at once")
	flags.DurationVar(&b.pause, "pause", 0, "how long to wait after the warm-up, while plans compile in the background")
	if err := flags.Parse(args); err != nil {
		return err
	}
	measure := measures[flags.Arg(0)]
	if measure == nil || flags.NArg() != 2 || min(b.batch, b.length, b.count, b.callers) < 1 {
		return fmt.Errorf("usage: serving [flags] MEASURE MODEL, with positive numbers and one of %q", slices.Sorted(maps.Keys(measures)))
	}
	b.options = nnc.Options{Device: nnc.Device(*device), Precision: nnc.Precision(*precision), Threads: *threads, Log: func(message string) { log.Print(message) }}
	if b.model, err = nnc.Load(flags.Arg(1)); err != nil {
		return err
	}
	r, err := measure(b)
	if err != nil {
		return err
	}
	r["measure"], r["device"] = flags.Arg(0), *device
	return out.Encode(r)
}

// with runs use on a new program.
func (b *bench) with(options nnc.Options, use func(*nnc.Program) error) error {
	program, err := b.model.Compile(options)
	if err != nil {
		return err
	}
	return errors.Join(use(program), program.Close())
}

// inputs returns ones, which suit token ids, masks and floats alike.
func (b *bench) inputs(batch, length int) nnc.Tensors {
	inputs := nnc.Tensors{}
	for _, port := range b.model.Signature().Inputs {
		var shape ir.Shape
		for axis, dim := range port.Shape {
			if dim.Name != "" {
				dim.Size = []int{batch, length}[min(axis, 1)]
			}
			shape = append(shape, dim.Size)
		}
		inputs[port.Name] = filled(port.DType, shape, 1)
	}
	return inputs
}

func filled(dtype ir.DType, shape ir.Shape, value float64) *nnc.Tensor {
	t := ir.NewTensor(dtype, shape...)
	for i := range shape.Len() {
		t.SetFloat(i, value)
	}
	return t
}

// timed returns how many milliseconds work takes.
func timed(work func() error) (float64, error) {
	start := time.Now()
	err := work()
	return time.Since(start).Seconds() * 1e3, err
}

// call times a run into outputs, or into new tensors if that is nil.
func (b *bench) call(program *nnc.Program, inputs, outputs nnc.Tensors) (float64, error) {
	if outputs == nil {
		outputs = nnc.Tensors{}
	}
	return timed(func() error { return program.RunInto(b.ctx, inputs, outputs) })
}

func percentile(values []float64, percent int) float64 {
	return slices.Sorted(slices.Values(values))[(len(values)-1)*percent/100]
}
