// Package heap measures the memory that a process keeps.
package heap

import (
	"runtime"
	"time"
)

// After lets connections fall idle for a time, and returns the bytes of the heap and of the
// stacks. It collects several times, since each collection only halves a stack, and pools
// last for two.
func After(idle time.Duration) (heap, stacks int64) {
	time.Sleep(idle)
	for range 4 {
		runtime.GC()
	}
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc), int64(m.StackInuse)
}
