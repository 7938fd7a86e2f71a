//go:build !amd64 || race

package ring

// copyOut is plain copy here. The race detector would not see assembly read a buffer.
func copyOut(dst, src []byte) int { return copy(dst, src) }
