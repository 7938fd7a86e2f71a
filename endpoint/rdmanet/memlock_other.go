//go:build !linux

package rdmanet

import "math"

var lockLimit = func() int64 { return math.MaxInt64 }
