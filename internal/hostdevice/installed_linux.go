package hostdevice

import (
	"math"
	"sync"
	"syscall"
)

// installedBytes returns the size of memory and swap together.
var installedBytes = sync.OnceValue(func() uint64 {
	var info syscall.Sysinfo_t
	if syscall.Sysinfo(&info) != nil {
		return math.MaxInt / 2
	}
	return uint64(info.Totalram+info.Totalswap) * uint64(info.Unit) //nolint:unconvert // 32 bits on some targets
})
