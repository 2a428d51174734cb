package simd

// Activation is the last step of a Layer.
type Activation uint8

// The activations, of x.
const (
	Identity   Activation = iota
	Clamp                 // clamp(x)
	HardGate              // x * clamp(x*Slope + Shift), as in hardswish
	SoftGate              // x * sigmoid(x)
	NormalGate            // x * (erf(x*Slope/Divisor)*Height + Height) * Gain, as in each spelling of GELU
)

// Limits holds an activation's constants. clamp(x) is x, or Low if x is below it, plus Zero, and then High
// if that is above it. A Zero of +0 turns -0 into +0 as a maximum with 0 does; one of -0 changes nothing.
type Limits struct{ Low, Zero, High, Slope, Shift, Divisor, Height, Gain float32 }

// Layer sets rows by cols of f32 in dst to activation(x*scale + a + b), rounding after each step as
// the separate kernels do. The operands come in that order after dst, and their columns are adjacent.
type Layer func(operands *[5]Matrix, limits *Limits, rows, cols int)

// Layer returns the kernel that has a scale or not, and up to two addends, or nil if the set has none.
func (s *Set) Layer(scaled bool, addends int, activation Activation) Layer {
	return s.layers[b2i(scaled)][addends][activation]
}
