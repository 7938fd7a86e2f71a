package cm

// Limits says how a transport differs from others.
type Limits struct {
	// Network names the transport in errors and logs.
	Network string
	// ConnectData, AcceptData and RejectData are the most private data, in bytes.
	ConnectData, AcceptData, RejectData int
	// PadsData is true if private data arrives padded with zeros to those sizes.
	PadsData bool
	// QueueDepth is how many receives one id is sure to take at once, and also how many
	// other transfers. An endpoint makes those that the id declines wait their turn.
	QueueDepth int
	// MaxMessage is the most bytes in one [Op], and so in a Send. An endpoint splits a
	// longer Read or Write.
	MaxMessage int
	// MaxUnregistered is the most bytes in a transfer that has no [Op.Memory]. If
	// it equals MaxMessage, the transport never needs that field. In a longer gathered Send,
	// every buffer has one.
	MaxUnregistered int
	// MaxChain is the most transfers in one Post, and MaxBuffers the most buffers in one Send.
	// Zero means one. An endpoint posts a longer batch in parts, and copies more buffers into one.
	MaxChain, MaxBuffers int
	// PostsAll is true if Post has no queue that can fill up, and takes a chain of any length, whatever
	// QueueDepth and MaxChain say. An endpoint then gives it each transfer or batch at once.
	PostsAll bool
	// RecvPools is true if [Transport.NewRecvPool] works.
	RecvPools bool
	// PlainClients is true if a listener offers its plain TCP clients to [ListenSink.Plain].
	PlainClients bool
	// Grants is true if [ID.Grant] works.
	Grants bool
	// SendInvalidate is true if a Send can end one of the peer's keys.
	SendInvalidate bool
	// Atomics is true if there are OpFetchAdd, OpCompareSwap and [RemoteAtomic].
	Atomics bool
	// MaxImmediate is the greatest immediate data of a Write, or 0 if there is none.
	//
	// It, SendInvalidate and Atomics say what this side can do. A peer that cannot do the same ends
	// the connection.
	MaxImmediate uint64
	// EarlyMessages is true if a message that finds no receive posted is held for one.
	// If false, it ends the connection, unless SendAwaitsReceive is true.
	EarlyMessages bool
	// SendAwaitsReceive is true if such a message waits at its sender instead, as on InfiniBand
	// and RoCE. Its Send stays pending, and so does every transfer behind it.
	SendAwaitsReceive bool
	// CompletesEarly is true if a Send or Write may succeed before the peer has it. Such a
	// transport takes OpFlush and sends EventSettled.
	CompletesEarly bool
	// HidesCrashes is true if the death of the peer's process, or its giving a connection up, may look
	// like an orderly end. Kernel devices are like that.
	HidesCrashes bool
	// HidesFaults is true if a peer is not told why its transfer was refused, so that
	// the end may look like an orderly one. Kernel iWARP devices are like that.
	HidesFaults bool
	// HidesBadInvalidation is true if a peer with the same device acknowledges a Send whose key it
	// cannot invalidate. That Send and a Flush may succeed, and only the peer learns of the refusal.
	HidesBadInvalidation bool
	// MayLoseLastSends is true if completed Sends may be lost, as on plain TCP, when
	// the peer is still sending as this side disconnects. The loss is reported.
	MayLoseLastSends bool
	// CloseAwaitsHandshakes is true if [Transport.Close] also waits until each Connect
	// that was abandoned has its answer or times out.
	CloseAwaitsHandshakes bool
}
