//go:build gorgonia

package cuda

import (
	"fmt"
	"os"
	"regexp"
	goruntime "runtime"
	"strings"
	"sync"
	"unsafe"

	cunvrtc "gorgonia.org/cu/nvrtc"
)

// linkedNVRTC returns the library that the program is linked to. No other can serve, since
// the calls that cu lacks must reach the library that holds its programs.
var linkedNVRTC = sync.OnceValue(func() string {
	major, _, _ := cunvrtc.Version() // readVersion reports a failure
	if goruntime.GOOS == "windows" {
		return fmt.Sprintf("nvrtc64_%d0_0.dll", major)
	}
	mapped, _ := os.ReadFile("/proc/self/maps") // the bare name serves too, but does not lead to the builtins
	if path := regexp.MustCompile(`(?m)/.*/libnvrtc\.so[.\d]*$`).Find(mapped); path != nil {
		return string(path)
	}
	return fmt.Sprintf("libnvrtc.so.%d", major)
})

func (n *nvrtc) readVersion() error {
	major, minor, err := cunvrtc.Version()
	n.major, n.minor = int32(major), int32(minor)
	return err
}

// compile returns the CUBIN of a self-contained source.
func (n *nvrtc) compile(source string, options []string) ([]byte, error) {
	program, err := cunvrtc.CreateProgram(source, "kernel.cu")
	if err != nil {
		return nil, fmt.Errorf("nvrtcCreateProgram: %w", err)
	}
	defer func() { _ = program.Destroy() }() // fails only for a wrong handle
	if err := program.Compile(options...); err != nil {
		log, _ := program.GetLog()
		return nil, fmt.Errorf("nvrtcCompileProgram: %w\n%s", err, strings.TrimRight(log, "\x00\n"))
	}
	handle := *(*uintptr)(unsafe.Pointer(&program)) // its only field
	return n.fetch(handle, "GetCUBIN")
}
