// Package rdmanet provides [net.Conn] and [net.Listener] over endpoints, so that
// net/http, crypto/tls and other stream code run on any transport. Both ends must
// use this package, unless the listener has [ListenConfig.PlainClients].
// It adds no encryption or authentication of its own. On auto with TLS it has those of the link: see [Conn.TLS].
//
// An idle connection has no goroutine of this package, and only a few KiB of memory. Closing the
// provider fails its connections and listeners with [net.ErrClosed].
//
// # Wire format
//
// The private data of a request, an accept and a reject is a hello. Whatever
// follows it is a transport's padding.
//
//	"wvnc" | version: 2 | kind | length: 2 bytes, big-endian | data
//
// These are the kinds. The first four have the application's data, and the next a reason as text.
//
//	1  request a stream with credits
//	6  request a bare stream
//	2  accept
//	3  reject
//	5  fail
//	7  the listener needs credits: request again with kind 1
//
// A bare stream is for two transports that push back by themselves. Each message is the stream's
// next bytes, and an empty one is its end.
//
// With credits, each message is one frame, of at most the size of the receive that it will meet.
//
//	flags | large: 2 bytes | small: 2 bytes | payload
//
// A credit stands for a posted receive, which is small (512 bytes) or large (32 KiB). Each side
// starts with 6 small ones, has at most 1,024, and spends the oldest on each frame. A frame grants
// first so many large and then so many small ones. A side grants with each frame, and sends one
// without a payload when the peer has only half of its credits left. One credit is kept for the end
// of the stream, and the last of the others is only for a frame that grants.
//
// Flag 1 ends the sender's stream, and has no payload. Flag 2 asks the peer to send no payload until
// a frame comes without that flag. Flag 4 says that the frame has taken the last credit that a
// payload may take, which lets the window grow. A sender that is idle spends its large credits on
// frames without a payload, so that the window can shrink.
package rdmanet
