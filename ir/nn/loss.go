package nn

import (
	"slices"

	"github.com/nnc-compiler/nnc/ir"
)

// IgnoredLabel is the class number that CrossEntropy and Accuracy pass over.
const IgnoredLabel = -100

// classAxis returns where the classes stand in logits: after the batch, or first in a single example.
func classAxis(logits *ir.Node) int { return min(1, len(logits.Shape)-1) }

// CrossEntropy is the mean cross-entropy of logits, whose classes are on axis 1. labels holds
// probabilities in the shape of logits, or class numbers in that shape without the class axis.
// A class number out of range fails the step, unless it is IgnoredLabel.
func CrossEntropy(b *ir.Builder, logits, labels *ir.Node) *ir.Node {
	if !floating(b, "cross_entropy", logits, 1) || !usable(b, labels) {
		return failed(b)
	}
	axis := classAxis(logits)
	if labels.DType.IsFloat() && labels.Shape.Equal(logits.Shape) {
		perRow := b.Reduce(ir.OpAdd, b.Mul(labels, LogSoftmax(b, logits, axis)), axis)
		return b.Apply(ir.OpNeg, Mean(b, perRow, false))
	}
	classes, counted := classNumbers(b, logits, labels)
	x := widened(b, logits)
	zero := like(b, x, 0)
	hit := b.Apply(ir.OpEq, b.Iota(axis, x.Shape...), classes)
	shifted, logSum := shiftedLogSum(b, x, axis)
	perRow := b.Where(counted, b.Sub(logSum, b.Reduce(ir.OpAdd, b.Where(hit, shifted, zero), axis)), zero)
	count := b.Cast(Sum(b, counted, false), x.DType)
	loss := b.Custom(b.Div(Sum(b, perRow, false), count), crossEntropyGradient, x, b.Sub(shifted, logSum), hit, counted, count)
	return b.Cast(loss, logits.DType)
}

func crossEntropyGradient(b *ir.Builder, grad, _ *ir.Node, operands []*ir.Node) []*ir.Node {
	logProbability, hit, counted, count := operands[1], operands[2], operands[3], operands[4]
	residual := b.Sub(b.Apply(ir.OpExp, logProbability), b.Cast(hit, grad.DType))
	return []*ir.Node{b.Mul(residual, b.Where(counted, b.Div(grad, count), like(b, grad, 0))), nil, nil, nil, nil}
}

// classNumbers returns the checked labels and which of them count, with extent 1 on the class axis.
func classNumbers(b *ir.Builder, logits, labels *ir.Node) (classes, counted *ir.Node) {
	axis := classAxis(logits)
	want := slices.Delete(slices.Clone(logits.Shape), axis, axis+1)
	if !labels.DType.IsInteger() || !labels.Shape.Equal(want) {
		b.Failf("for logits %v the labels must be integers of shape %v or probabilities of shape %v, not %v", logits.Shape, want, logits.Shape, labels.Type)
	}
	labels = b.Reshape(b.Cast(labels, ir.I64), logits.Shape.With(axis, 1)...)
	counted = b.Apply(ir.OpNe, labels, like(b, labels, IgnoredLabel))
	return b.Check(b.Where(counted, labels, like(b, labels, 0)), 0, logits.Shape[axis]), counted
}

// Accuracy counts, as I64 scalars, the labels that the highest logit matches and those that
// are not ignored. It takes what CrossEntropy takes; probabilities stand for their likeliest class.
func Accuracy(b *ir.Builder, logits, labels *ir.Node) (correct, counted *ir.Node) {
	if !floating(b, "accuracy", logits, 1) || !usable(b, labels) {
		return failed(b), failed(b)
	}
	axis := classAxis(logits)
	if labels.DType.IsFloat() && labels.Shape.Equal(logits.Shape) {
		labels = Argmax(b, labels, axis)
	}
	classes, counts := classNumbers(b, logits, labels)
	right := b.Apply(ir.OpEq, b.Reshape(Argmax(b, logits, axis), classes.Shape...), classes)
	return Sum(b, b.Apply(ir.OpAnd, right, counts), false), Sum(b, counts, false)
}

// MSELoss is the mean of the squared differences.
func MSELoss(b *ir.Builder, x, target *ir.Node) *ir.Node {
	if !sameShape(b, "mse_loss", x, target) {
		return failed(b)
	}
	difference := b.Sub(x, target)
	factor := 2 / float64(x.Shape.Len())
	return b.Custom(Mean(b, square(b, difference), false), func(b *ir.Builder, grad, _ *ir.Node, operands []*ir.Node) []*ir.Node {
		return []*ir.Node{b.Mul(operands[0], scaled(b, grad, factor))}
	}, difference)
}

// BinaryCrossEntropyWithLogits is the mean cross-entropy between sigmoid(logits) and target.
func BinaryCrossEntropyWithLogits(b *ir.Builder, logits, target *ir.Node) *ir.Node {
	if !sameShape(b, "binary_cross_entropy_with_logits", logits, target) {
		return failed(b)
	}
	joint, _ := ir.BroadcastShapes(logits.Shape, target.Shape)
	logits, target = b.Broadcast(logits, joint...), b.Broadcast(target, joint...)
	each := b.Add(b.Mul(b.Sub(like(b, target, 1), target), logits), logOnePlusExp(b, b.Apply(ir.OpNeg, logits)))
	return Mean(b, b.Custom(each, func(b *ir.Builder, grad, _ *ir.Node, operands []*ir.Node) []*ir.Node {
		logits, target := operands[0], operands[1]
		return []*ir.Node{b.Mul(grad, b.Sub(b.Apply(ir.OpSigmoid, logits), target)), b.Mul(grad, b.Apply(ir.OpNeg, logits))}
	}, logits, target), false)
}

// sameShape refuses a target that would spread the prediction, such as [n] against [n,1]:
// that is nearly always a mistake, and it trains without complaint.
func sameShape(b *ir.Builder, op string, x, target *ir.Node) bool {
	if floating(b, op, x, 0) && usable(b, target) {
		if joint, ok := ir.BroadcastShapes(x.Shape, target.Shape); !ok || joint.Len() != x.Shape.Len() {
			b.Failf("%s compares a prediction %v with a target %v; reshape one to match the other", op, x.Shape, target.Shape)
		}
	}
	return b.Err() == nil
}
