package nnc_test

import (
	"context"
	"fmt"
	"log"

	"github.com/nnc-compiler/nnc"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
)

func Example() {
	model, err := nnc.Load("testdata/cases/core_mlp/model.json")
	if err != nil {
		log.Fatal(err)
	}
	weights, err := nnc.ReadTensors("testdata/cases/core_mlp/weights.safetensors")
	if err != nil {
		log.Fatal(err)
	}
	program, err := model.Compile(nnc.Options{Weights: weights})
	if err != nil {
		log.Fatal(err)
	}
	defer program.Close()

	outputs, err := program.Run(context.Background(), nnc.Tensors{"x": nnc.NewTensor(make([]float32, 3*20), 3, 20)})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(outputs["probs"].Type)
	// Output: f32[3,5]
}

// line is y = weight * x + bias, with a squared error to train it on.
func line() *nnc.Model {
	column := []ir.Dim{{Name: "batch"}, {Size: 1}}
	optimizer := ir.NewOptimizer(ir.SGD)
	optimizer.LR = 0.05
	return nnc.Define(ir.Signature{
		Dims:     map[string]int{"batch": 2},
		Inputs:   []ir.Port{{Name: "x", DType: ir.F32, Shape: column}, {Name: "target", DType: ir.F32, Shape: column}},
		Outputs:  []string{"y"},
		Training: &ir.Training{Optimizer: optimizer},
	}, func(b *ir.Builder, in nnc.Nodes, _ ir.Mode) nnc.Nodes {
		y := nn.Linear(b.Named("fc"), in["x"], 1, true)
		return nnc.Nodes{"y": y, ir.LossOutput: nn.MSELoss(b.Named("loss"), y, in["target"])}
	})
}

func ExampleTrainer_Fit() {
	trainer, err := line().NewTrainer(nnc.Options{Device: nnc.CPU})
	if err != nil {
		log.Fatal(err)
	}
	defer trainer.Close()

	data := nnc.Tensors{
		"x":      nnc.NewTensor([]float32{-2, -1, 0, 1, 2}, 5, 1),
		"target": nnc.NewTensor([]float32{-5, -2, 1, 4, 7}, 5, 1),
	}
	last, err := trainer.Fit(context.Background(), data, nnc.FitOptions{Epochs: 50})
	if err != nil {
		log.Fatal(err)
	}
	weights, err := trainer.Weights()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("after %d steps, y = %.2f x + %.2f\n", last.Step, weights["fc.weight"].Float(0), weights["fc.bias"].Float(0))
	// Output: after 150 steps, y = 3.00 x + 1.00
}

func ExampleDefine() {
	model := nnc.Define(ir.Signature{
		Inputs:  []ir.Port{{Name: "x", DType: ir.F32, Shape: []ir.Dim{{Size: 2}}}},
		Outputs: []string{"probs"},
	}, func(b *ir.Builder, in nnc.Nodes, _ ir.Mode) nnc.Nodes {
		return nnc.Nodes{"probs": nn.Softmax(b.Named("probs"), in["x"], -1)}
	})
	program, err := model.Compile(nnc.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer program.Close()

	outputs, err := program.Run(context.Background(), nnc.Tensors{"x": nnc.NewTensor([]float32{0, 1}, 2)})
	if err != nil {
		log.Fatal(err)
	}
	probs, err := nnc.Values[float32](outputs["probs"])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.3f\n", probs)
	// Output: [0.269 0.731]
}

func ExampleProgram_RunInto() {
	weights := nnc.Tensors{"fc.weight": nnc.NewTensor([]float32{3}, 1, 1), "fc.bias": nnc.NewTensor([]float32{1}, 1)}
	program, err := line().Compile(nnc.Options{Weights: weights})
	if err != nil {
		log.Fatal(err)
	}
	defer program.Close()

	x := ir.NewTensor(ir.F32, 1, 1)
	inputs, outputs := nnc.Tensors{"x": x}, nnc.Tensors{}
	for i := range 3 {
		x.SetFloat(0, float64(i))
		if err := program.RunInto(context.Background(), inputs, outputs); err != nil {
			log.Fatal(err)
		}
		fmt.Println(outputs["y"].Float(0))
	}
	// Output:
	// 1
	// 4
	// 7
}
