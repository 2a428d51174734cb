package engine

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/nnc-compiler/nnc/format/tensorfile"
	"github.com/nnc-compiler/nnc/internal/engine/bind"
	"github.com/nnc-compiler/nnc/internal/engine/padded"
	"github.com/nnc-compiler/nnc/internal/support/hostmem"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/runtime"
)

// Callable is a step with memory for its inputs and outputs, for running one call at a time.
type Callable struct {
	*Step
	Inputs, Outputs []runtime.Span
	engine          *Engine
	recording       runtime.Recording
	step            runtime.Span // of the random step, if the call has its own
	taken, given    []port       // the caller's inputs and outputs
	isLong          bool         // it runs beside other calls, whose copies must not queue behind its own while those wait for its kernels
	joined          []byte       // all of Inputs, if they are small enough to reach a GPU in one copy

	padded  *padded.Graph // nil if tensors have the graph's shapes
	numbers padded.Numbers
	staging *[]byte
	shape   ir.Shape
}

// port is where one of the caller's tensors lies on the device.
type port struct {
	name   string
	node   *ir.Node
	span   runtime.Span
	layout *padded.Layout // nil if it is dense
	joined []byte         // its part of the call's, or nil
}

func (p port) at(offset int) runtime.Span {
	return runtime.Span{Memory: p.span.Memory, Offset: p.span.Offset + offset}
}

// Prepare loads g and records one call of it.
func (s *Scope) Prepare(g *ir.Graph) (*Callable, error) {
	step, err := s.Load(g)
	if err != nil {
		return nil, err
	}
	spans, err := s.Spans(step.tensorSizes()...)
	if err != nil {
		return nil, err
	}
	c := step.callable(s.Engine, spans)
	c.recording, err = s.Record(step.Call(c.Inputs, c.Outputs))
	return c, err
}

// tensorSizes lists the bytes of each input, and then of each output.
func (s *Step) tensorSizes() (sizes []int) {
	for _, in := range s.Graph.Inputs {
		sizes = append(sizes, in.Bytes())
	}
	for _, out := range s.Graph.Outputs {
		sizes = append(sizes, out.Node.Bytes())
	}
	return sizes
}

func (s *Step) callable(e *Engine, spans []runtime.Span) *Callable {
	inputs := len(s.Graph.Inputs)
	c := &Callable{Step: s, Inputs: spans[:inputs], Outputs: spans[inputs:][:len(s.Graph.Outputs)], engine: e}
	for i, in := range s.Graph.Inputs {
		c.taken = append(c.taken, port{name: in.Name, node: in, span: c.Inputs[i]})
	}
	for i, out := range s.Graph.Outputs {
		c.given = append(c.given, port{name: out.Name, node: out.Node, span: c.Outputs[i]})
	}
	if inputs > 1 && s.Plan.Target.IsGPU() {
		c.joinInputs()
	}
	return c
}

// joinInputs lets small inputs, which lie in order in one block, share a copy.
func (c *Callable) joinInputs() {
	first, last := c.taken[0], c.taken[len(c.taken)-1]
	if bytes := last.span.Offset + last.node.Bytes() - first.span.Offset; bytes <= copyBytes {
		c.joined = make([]byte, bytes)
		for i, in := range c.taken {
			c.taken[i].joined = c.joined[in.span.Offset-first.span.Offset:]
		}
	}
}

// put writes to an input, from an offset on.
func (c *Callable) put(in port, offset int, data []byte) error {
	if in.joined == nil {
		return c.engine.Upload(in.at(offset), data)
	}
	copy(in.joined[offset:], data)
	return nil
}

// pad makes the call one of a padded graph. Runs that are too short to copy alone pass through staging.
func (c *Callable) pad(g *padded.Graph, staging *[]byte) {
	c.padded, c.staging = g, staging
	for i, in := range c.taken {
		c.taken[i].layout = new(g.Layouts[in.name])
	}
	for i := range c.given {
		c.given[i].layout = &g.Results[i]
	}
	for _, a := range g.Appends {
		state, span := g.States[a.State].Node, c.States[a.State]
		c.taken = append(c.taken, port{name: a.Input, node: state, span: span, layout: &a.In})
		c.given = append(c.given, port{name: a.Output, node: state, span: span, layout: &a.Out})
	}
}

// Run copies inputs, which have the graph's shapes, to the device, runs the step and waits
// for it. It fills the tensors in outputs that have the right type, and replaces the rest.
func (c *Callable) Run(inputs, outputs bind.Tensors) error {
	if err := c.upload(inputs); err != nil {
		return err
	}
	return c.launch(outputs, false)
}

// copyBytes is what a GPU's bus moves in the time that it takes to start one more copy.
const copyBytes = 48 << 10

// stagedBytes returns how much of a padded tensor to copy in one piece, padding included, or 0 to copy each run.
func (c *Callable) stagedBytes(p port) int {
	if runs, end := p.layout.Runs(c.numbers, p.node.DType.Size()); c.Plan.Target.IsGPU() && runs > 1 && end < runs*copyBytes {
		return end
	}
	return 0
}

func (c *Callable) stage(bytes int) []byte {
	*c.staging = slices.Grow((*c.staging)[:0], bytes)[:bytes]
	return *c.staging
}

func (c *Callable) upload(inputs bind.Tensors) error {
	for _, in := range c.taken {
		var err error
		if c.padded != nil && padded.IsNumbers(in.node) {
			err = c.put(in, 0, padded.Encode(c.stage(in.node.Bytes()), in.node, c.numbers))
		} else if t, failure := tensorfile.Convert(inputs[in.name], in.node.DType); failure != nil {
			err = fmt.Errorf("input %q: %w", in.name, failure)
		} else if in.layout == nil {
			err = c.put(in, 0, t.Data)
		} else {
			err = c.uploadPadded(in, t)
		}
		if err != nil {
			return err
		}
	}
	if c.joined == nil {
		return nil
	}
	return c.engine.Upload(c.Inputs[0], c.joined)
}

func (c *Callable) uploadPadded(in port, t *ir.Tensor) (err error) {
	staged := c.stage(c.stagedBytes(in))
	in.layout.EachRun(c.numbers, t.DType.Size(), func(dense, at, size int) {
		if len(staged) > 0 {
			copy(staged[at:], t.Data[dense:][:size])
		} else if err == nil {
			err = c.put(in, at, t.Data[dense:][:size])
		}
	})
	return cmp.Or(err, c.put(in, 0, staged))
}

// launch runs the step on the uploaded inputs. If it may stop early, outputs change only if it does not.
func (c *Callable) launch(outputs bind.Tensors, mayStop bool) error {
	err := c.recording.Launch()
	for i := 0; c.isLong && err == nil && i < len(c.given); i++ { // the allocator works while the GPU does
		_, err = c.result(outputs, c.given[i])
	}
	if (mayStop || c.isLong) && err == nil {
		err = runtime.Sync(c.engine.Device)
	}
	if err == nil {
		err = c.download(outputs)
	}
	// Wait after a failure too, so that no copy writes to the caller's tensors later.
	if err = cmp.Or(err, runtime.Sync(c.engine.Device)); c.padded == nil {
		return err
	} else if err != nil {
		return c.padded.Real(err, c.numbers)
	}
	staged := *c.staging
	for _, out := range c.given {
		if bytes := c.stagedBytes(out); bytes > 0 {
			data := outputs[out.name].Data
			out.layout.EachRun(c.numbers, out.node.DType.Size(), func(dense, at, size int) { copy(data[dense:], staged[at:][:size]) })
			staged = staged[bytes:]
		}
	}
	return nil
}

// download queues the copies of the outputs. Those that are staged lie end to end.
func (c *Callable) download(outputs bind.Tensors) error {
	var staged []byte
	if total := 0; c.padded != nil {
		for _, out := range c.given {
			total += c.stagedBytes(out)
		}
		staged = c.stage(total)
	}
	for _, out := range c.given {
		t, err := c.result(outputs, out)
		if err != nil {
			return err
		}
		if out.layout == nil {
			err = c.engine.Download(t.Data, out.span)
		} else if bytes := c.stagedBytes(out); bytes > 0 {
			err, staged = c.engine.Download(staged[:bytes], out.span), staged[bytes:]
		} else {
			out.layout.EachRun(c.numbers, t.DType.Size(), func(dense, at, size int) {
				err = cmp.Or(err, c.engine.Download(t.Data[dense:][:size], out.at(at)))
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// result returns the caller's tensor for an output, which it first replaces if it has another type.
func (c *Callable) result(outputs bind.Tensors, out port) (*ir.Tensor, error) {
	want := out.node.Type
	if out.layout != nil {
		c.shape = out.layout.Shape(c.shape[:0], c.numbers)
		want.Shape = c.shape
	}
	if t := outputs[out.name]; t == nil || !t.Equal(want) || len(t.Data) != want.Bytes() {
		if err := hostmem.Fits(want.Bytes()); err != nil {
			return nil, err
		}
		outputs[out.name] = ir.NewTensor(want.DType, slices.Clone(want.Shape)...)
	}
	return outputs[out.name], nil
}
