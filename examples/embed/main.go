// Embed turns sentences into vectors with all-MiniLM-L6-v2, and prints how alike each is to the first.
//
// It needs onnx/model.onnx and vocab.txt from https://huggingface.co/Xenova/all-MiniLM-L6-v2:
//
//	go run ./examples/embed model.onnx vocab.txt "A cat sits on the mat." "A kitten is on the rug." "Prices fell."
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"os"

	"github.com/nnc-compiler/nnc"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 4 {
		log.Fatal("usage: embed MODEL.onnx VOCAB.txt SENTENCE...")
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3:]); err != nil {
		log.Fatal(err)
	}
}

func run(modelPath, vocabularyPath string, sentences []string) (err error) {
	text, err := os.ReadFile(vocabularyPath)
	if err != nil {
		return err
	}
	words, err := parseVocabulary(string(text))
	if err != nil {
		return fmt.Errorf("%s: %w", vocabularyPath, err)
	}
	model, err := nnc.Load(modelPath)
	if err != nil {
		return err
	}
	program, err := model.Compile(nnc.Options{ExpectedSteps: 1})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, program.Close()) }()

	var rows [][]int64
	for _, sentence := range sentences {
		rows = append(rows, words.tokenize(sentence))
	}
	vectors, err := embed(context.Background(), program, rows)
	for i, vector := range vectors {
		fmt.Printf("%7.4f  %s\n", dot(vectors[0], vector), sentences[i])
	}
	return err
}

// embed returns, for each row of tokens, the mean of its hidden states scaled to length 1.
func embed(ctx context.Context, program *nnc.Program, rows [][]int64) ([][]float64, error) {
	length := 0
	for _, row := range rows {
		length = max(length, (len(row)+15)/16*16) // few lengths mean few plans to compile
	}
	ids, mask := make([]int64, len(rows)*length), make([]int64, len(rows)*length)
	for i, row := range rows {
		for t, id := range row {
			ids[i*length+t], mask[i*length+t] = id, 1
		}
	}
	outputs, err := program.Run(ctx, nnc.Tensors{
		"input_ids":      nnc.NewTensor(ids, len(rows), length),
		"attention_mask": nnc.NewTensor(mask, len(rows), length),
		"token_type_ids": nnc.NewTensor(make([]int64, len(ids)), len(rows), length),
	})
	if err != nil {
		return nil, err
	}
	states, err := nnc.Values[float64](outputs["last_hidden_state"])
	if err != nil {
		return nil, fmt.Errorf("last_hidden_state: %w", err)
	}
	width, vectors := len(states)/len(ids), make([][]float64, len(rows))
	for i, row := range rows {
		sum := make([]float64, width)
		for at, x := range states[i*length*width:][:len(row)*width] {
			sum[at%width] += x
		}
		size := math.Sqrt(dot(sum, sum))
		for k := range sum {
			sum[k] /= size
		}
		vectors[i] = sum
	}
	return vectors, nil
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}
