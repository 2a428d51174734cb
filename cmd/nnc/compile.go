package main

import (
	"errors"
	"fmt"
	goruntime "runtime"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nnc-compiler/nnc/internal/engine"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/report"
	"github.com/nnc-compiler/nnc/runtime/cuda"
)

type compileFlags struct {
	*shared
	mode, target, arch, output string
	dump, json                 bool
}

func compileCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "compile MODEL",
		Short:   "Compile a model and show what fused; needs no GPU",
		Example: "  nnc compile model.json --mode train -o build",
		Args:    models(1),
	}
	c := &compileFlags{shared: addShared(cmd)}
	addChoice(cmd, &c.mode, "mode", "infer", "which step to compile", "infer", "train")
	addChoice(cmd, &c.target, "target", "cuda", "the language to generate", "cuda", "go")
	cmd.Flags().StringVar(&c.arch, "arch", "", "GPU architecture such as `sm_90` (default the GPU present, or else sm_90)")
	cmd.Flags().StringVarP(&c.output, "output", "o", "", "write the generated files to `DIR`")
	cmd.Flags().BoolVar(&c.dump, "dump-ir", false, "print the IR after each pass on standard error")
	cmd.Flags().BoolVar(&c.json, "json", false, "print the result as JSON")
	cmd.RunE = func(_ *cobra.Command, args []string) error { return c.run(args[0]) }
	return cmd
}

func (c *compileFlags) run(path string) error {
	arch, err := c.parseArch()
	if err != nil {
		return err
	}
	if c.target == "go" {
		return errors.New("this version of nnc cannot generate Go; use --target cuda, or embed the model with the nnc package")
	}
	g, err := c.step(path, c.mode)
	if err != nil {
		return err
	}
	config, err := c.config()
	if err != nil {
		return err
	}
	if err := config.CheckWeights(g.States); err != nil {
		return about(path, err)
	}
	config.Passes.Target = c.chooseTarget(arch)
	if c.dump {
		config.Passes.Dump = func(pass, text string) { c.cmd.PrintErrf("=== %s ===\n%s\n", pass, text) }
	}
	plan, err := engine.Compile(g, config.Passes)
	if err != nil {
		return about(path, err)
	}
	if c.output != "" {
		if err := report.WriteCUDA(c.output, plan, c.logf); err != nil {
			return err
		}
	}
	return c.print(plan)
}

// parseArch returns the number in --arch, or 0, and checks the flags that it goes with.
func (c *compileFlags) parseArch() (int, error) {
	switch {
	case c.device == "ref":
		return 0, usagef("the ref device compiles nothing; use --device cuda or cpu")
	case c.device == "cpu" && c.target == "cuda" && (c.output != "" || c.arch != ""):
		return 0, usagef("--device cpu shows the CPU's plan, which has no CUDA code; leave out -o and --arch")
	case c.arch == "":
		return 0, nil
	}
	arch, err := strconv.Atoi(strings.TrimPrefix(c.arch, "sm_"))
	if err != nil || arch < 50 || arch > 999 {
		return 0, usagef("--arch is %q; write an architecture from sm_50 up, such as sm_90", c.arch)
	}
	return arch, nil
}

func (c *compileFlags) chooseTarget(arch int) kernel.Target {
	switch {
	case c.device == "cpu" && c.threads > 0:
		return kernel.Target{Processors: c.threads}
	case c.device == "cpu":
		return kernel.Target{Processors: goruntime.GOMAXPROCS(0)}
	case arch != 0:
		return cuda.ArchTarget(arch)
	}
	if present, err := cuda.PresentTarget(); err == nil {
		return present
	}
	return kernel.Hopper
}

func (c *compileFlags) print(plan *kernel.Plan) error {
	summary := report.Summarize(plan)
	if c.json {
		return printJSON(c.cmd, summary)
	}
	lines := []string{fmt.Sprintf("%s, %s of device memory (%s, %s, %s)",
		count(summary.Launches, "launch", "launches"), byteSize(summary.PeakBytes), c.mode, summary.Target, summary.Precision)}
	for _, k := range summary.Kernels {
		lines = append(lines, fmt.Sprintf("  %s\t%s", kernelLabel(k), plain(k.Nodes...)))
	}
	for _, note := range summary.Notes {
		lines = append(lines, "note: "+plain(note))
	}
	return printTable(c.cmd.OutOrStdout(), lines)
}

func kernelLabel(k report.Kernel) string {
	if k.Launches > 1 {
		return fmt.Sprintf("%s x%d", plain(k.Name), k.Launches)
	}
	return plain(k.Name)
}
