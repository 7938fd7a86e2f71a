package cm

// Granter is an optional method of a Transport, for keys that work on one connection.
type Granter interface {
	// Grant opens b, which is not empty and which memory covers, to the peer of one of the
	// transport's ids. It may be called at any time, also before the handshake, and may overlap
	// the id's other calls as Post does. The key works by the time that it can reach the peer in
	// private data or a Send, and is not soon used again.
	Grant(id ID, memory Registration, b []byte, access Access) (Window, error)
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
