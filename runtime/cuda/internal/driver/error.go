package driver

import "fmt"

// Error is a failed driver call.
type Error struct {
	Call string
	Code int // a CUresult
	Text string
}

// OutOfMemory is the code of a failed allocation.
const OutOfMemory = 2

// Error says what failed and what to do about it.
func (e *Error) Error() string {
	message := fmt.Sprintf("%s: %s (CUDA error %d)", e.Call, e.Text, e.Code)
	if advice := e.advice(); advice != "" {
		message += "; " + advice
	}
	return message
}

func (e *Error) advice() string {
	const lost = "CUDA cannot be used again in this process, so restart it"
	switch e.Code {
	case OutOfMemory:
		return "use a smaller batch, or end other programs on the GPU (nvidia-smi lists them)"
	case 34:
		return "this libcuda is the toolkit's stub; take its stubs folder out of the library path"
	case 46:
		return "another process holds the GPU exclusively; end it, or choose another GPU with CUDA_VISIBLE_DEVICES"
	case 100:
		return "check nvidia-smi and CUDA_VISIBLE_DEVICES, and start a container with --gpus all"
	case 200, 209, 222:
		return "the driver may be older than NVRTC; upgrade it, or set NNC_NVRTC to an NVRTC 12"
	case 214:
		return "the GPU's memory failed and " + lost
	case 702:
		return "a kernel outlasted the display's time limit; " + lost + " with a smaller batch"
	case 700, 710, 714, 715, 716, 717, 718, 719:
		return "a kernel crashed and " + lost + "; if nnc's kernel did, --no-fuse may avoid the fault, and please report it"
	case 803, 804:
		return "the driver's library and kernel module differ; reboot after a driver upgrade"
	}
	return ""
}
