package rdmanet

import (
	"math"

	"golang.org/x/sys/unix"
)

// lockLimit returns how many bytes the process may lock in memory.
var lockLimit = func() int64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // fails only for a bad argument
	return int64(min(limit.Cur, math.MaxInt64))
}
