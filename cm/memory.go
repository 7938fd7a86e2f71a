package cm

import (
	"encoding/binary"
	"fmt"
)

// Access is the set of rights that peers have to registered memory.
type Access uint8

const (
	// Local memory is for this side's own transfers. Peers have no access.
	Local Access = 0
	// RemoteRead lets peers read.
	RemoteRead Access = 1
	// RemoteWrite lets peers write.
	RemoteWrite Access = 2
	// RemoteAtomic lets peers use atomics, where [Limits.Atomics] is set. Those also read and
	// change the memory, which must start at a multiple of 8.
	RemoteAtomic Access = 4
)

// Registration is memory that a transport knows.
type Registration interface {
	// Remote returns what a peer needs to reach the memory.
	Remote() Remote
	// Close ends the registration without waiting for a peer. It is called once,
	// when no transfer has it as its Memory. Afterwards no peer touches the bytes.
	Close() error
}

// Remote names a range of a peer's registered memory. Whoever holds it, and a
// connection to that provider, has the registration's rights.
type Remote struct {
	Addr, Len uint64
	Key       uint32
}

// RemoteSize is the length of a Remote's binary form: Addr, Len and Key, big-endian.
const RemoteSize = 20

// Slice returns the part from offset low up to offset high, like r[low:high]. It
// protects nothing, since the key still opens the whole: for that, make a grant. A
// Remote comes from a peer, so bounds outside it don't panic: they give the zero
// Remote, through which no byte can be moved.
func (r Remote) Slice(low, high uint64) Remote {
	if low > high || high > r.Len {
		return Remote{}
	}
	return Remote{Addr: r.Addr + low, Len: high - low, Key: r.Key}
}

// AppendBinary appends the binary form to b. It never fails.
func (r Remote) AppendBinary(b []byte) ([]byte, error) {
	b = binary.BigEndian.AppendUint64(b, r.Addr)
	b = binary.BigEndian.AppendUint64(b, r.Len)
	return binary.BigEndian.AppendUint32(b, r.Key), nil
}

// MarshalBinary returns the binary form. It never fails.
func (r Remote) MarshalBinary() ([]byte, error) {
	return r.AppendBinary(make([]byte, 0, RemoteSize))
}

// UnmarshalBinary reads the binary form. Zeros may follow it, as they do in padded
// private data.
func (r *Remote) UnmarshalBinary(b []byte) error {
	if len(b) < RemoteSize || len(trimPadding(b)) > RemoteSize {
		return fmt.Errorf("remote memory descriptor has %d bytes, want %d", len(b), RemoteSize)
	}
	r.Addr = binary.BigEndian.Uint64(b)
	r.Len = binary.BigEndian.Uint64(b[8:])
	r.Key = binary.BigEndian.Uint32(b[16:])
	return nil
}

// Window is memory that one id's peer may reach. It ends with its Close, with the id's Destroy, or
// just before a message that invalidates its key completes a receive. memory may be closed after that.
type Window interface {
	// Remote returns what the peer needs.
	Remote() Remote
	// Close waits for no peer, and afterwards none touches the bytes. It is called at most once, as
	// Grant is, and perhaps after the peer has invalidated the key.
	Close() error
}
