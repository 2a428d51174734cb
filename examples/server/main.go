// Command server answers inference requests over HTTP.
//
//	go run ./examples/server -model testdata/cases/core_mlp/model.json -weights testdata/cases/core_mlp/weights.safetensors
//
// POST /run takes and gives JSON such as {"x": {"shape": [1, 2], "values": [0.5, 1]}}.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nnc-compiler/nnc"
)

// Limits on a request. Each new batch size compiles a plan, so that is bounded too.
const (
	maxBodyBytes = 8 << 20
	maxBatch     = 256
)

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "address to listen on")
	model := flag.String("model", "model.json", "model file")
	weights := flag.String("weights", "weights.safetensors", "weights or a checkpoint")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := serve(ctx, *address, *model, *weights, func(at net.Addr) { log.Printf("listening on http://%s/run", at) }); err != nil {
		log.Fatal(err)
	}
}

// serve calls ready once it listens, and returns when ctx has ended and the last request is answered.
func serve(ctx context.Context, address, modelPath, weightsPath string, ready func(net.Addr)) (err error) {
	model, err := nnc.Load(modelPath)
	if err != nil {
		return err
	}
	weights, err := nnc.ReadTensors(weightsPath)
	if err != nil {
		return err
	}
	program, err := model.Compile(nnc.Options{Weights: weights, Log: func(message string) { log.Print(message) }})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, program.Close()) }()
	if err := program.Warm(ctx, nil); err != nil {
		return err
	}

	routes := http.NewServeMux()
	routes.HandleFunc("POST /run", func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
		reply, err := infer(program, r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(reply) // fails only if the client has left
	})
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	ready(listener.Addr())
	server := &http.Server{Handler: routes, ReadTimeout: 30 * time.Second, WriteTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.Background())
	}
}

type tensor struct {
	Shape  []int     `json:"shape"`
	Values []float64 `json:"values"`
}

func infer(program *nnc.Program, r *http.Request) ([]byte, error) {
	var request map[string]tensor
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return nil, err
	}
	inputs := nnc.Tensors{}
	for name, t := range request {
		if len(t.Shape) > 0 && t.Shape[0] > maxBatch {
			return nil, fmt.Errorf("input %q has %d rows; the limit is %d", name, t.Shape[0], maxBatch)
		}
		inputs[name] = nnc.NewTensor(t.Values, t.Shape...)
	}
	outputs, err := program.Run(r.Context(), inputs)
	if err != nil {
		return nil, err
	}
	reply := map[string]tensor{}
	for name, t := range outputs {
		values, err := nnc.Values[float64](t)
		if err != nil {
			return nil, err
		}
		reply[name] = tensor{t.Shape, values}
	}
	return json.Marshal(reply)
}
