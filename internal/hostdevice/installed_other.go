//go:build !linux

package hostdevice

import "math"

// installedBytes is only a bound on what is plausible: 1 TiB, or half the address space.
func installedBytes() uint64 { return min(1<<40, math.MaxInt/2) }
