// Package ring is a link's wire in shared memory, on Linux.
//
// Each direction is a chain of slabs. The writer builds frames in the newest, takes a further one
// when that is full, and gives back those that the reader has left. A Unix socket carries only
// wake-ups, and its end shows that the peer has gone.
//
// The peer can write anywhere in the segment at any time. So each value is read once
// and then checked, and what this side needs to remember it keeps in its own memory.
package ring
