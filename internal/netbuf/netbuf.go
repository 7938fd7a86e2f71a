// Package netbuf has what package net does not export of [net.Buffers].
package netbuf

import "net"

// Consume drops the first n bytes, and the empty slices behind them.
func Consume(buffers *net.Buffers, n int) {
	for len(*buffers) > 0 && len((*buffers)[0]) <= n {
		n -= len((*buffers)[0])
		*buffers = (*buffers)[1:]
	}
	if n > 0 {
		(*buffers)[0] = (*buffers)[0][n:]
	}
}
