package ir

// Training says how a model learns.
type Training struct {
	Optimizer Optimizer
}

// OptimizerKind names an update rule.
type OptimizerKind string

// The update rules.
const (
	SGD     OptimizerKind = "sgd"
	Adam    OptimizerKind = "adam"
	AdamW   OptimizerKind = "adamw"
	RMSprop OptimizerKind = "rmsprop"
)

// Optimizer holds the arguments of PyTorch's optimizer of that Kind. Start from NewOptimizer.
type Optimizer struct {
	Kind        OptimizerKind
	LR          float64
	WeightDecay float64
	Maximize    bool
	Momentum    float64    // SGD, RMSprop
	Dampening   float64    // SGD
	Nesterov    bool       // SGD
	Betas       [2]float64 // Adam, AdamW
	AMSGrad     bool       // Adam, AdamW
	Eps         float64    // Adam, AdamW, RMSprop
	Alpha       float64    // RMSprop
	Centered    bool       // RMSprop
}

// NewOptimizer returns PyTorch's defaults for kind.
func NewOptimizer(kind OptimizerKind) Optimizer {
	o := Optimizer{Kind: kind, LR: 1e-3, Betas: [2]float64{0.9, 0.999}, Eps: 1e-8, Alpha: 0.99}
	switch kind {
	case AdamW:
		o.WeightDecay = 1e-2
	case RMSprop:
		o.LR = 1e-2
	}
	return o
}
