// Package rdmanet provides [net.Conn] and [net.Listener] over endpoints, so that
// net/http, crypto/tls and other stream code run on any transport. Both ends must
// use this package. Like the transports, it neither encrypts nor authenticates.
//
// Each connection holds 480 KiB of registered memory, which counts towards
// [endpoint.Config.MaxRegistered] and, on a NIC, the limit on locked memory. An idle
// connection has no goroutine of this package. Closing the provider fails its
// connections and listeners with [net.ErrClosed].
//
// # Wire format
//
// The private data of a request, an accept and a reject is a hello. Whatever
// follows it is a transport's padding.
//
//	"wvnc" | version: 1 | kind | length: 2 bytes, big-endian | data
//
// The kind is 1 for a request, 2 to accept and 3 to reject, each with the
// application's data. It is 4 to refuse, and 5 to fail after the application has seen
// the request, each with the reason as text.
//
// After that, each message is one frame.
//
//	kind | credits | payload
//
// Kind 1 is data, with a payload of 1 to 32,768 bytes. Kind 2 only returns credits,
// always 4. Kind 3 ends the sender's stream, and returns none.
//
// Each side starts with 8 credits and spends one on each data frame. The receiver
// owes it back once the frame's buffer is posted again. It pays with its next data
// frame, or with a credit frame as soon as it owes 4. The other kinds cost nothing
// and earn nothing, so they never wait and never cause a reply. They need 3 further
// receives: one for the end, and two because 8 credits fill only two credit frames.
package rdmanet
