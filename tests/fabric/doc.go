// Package fabric tests wv on hosts and links as they really are: with several addresses that change,
// with peers that vanish, and over a cable that loses, delays and dies.
//
// The tests have the tags rdma and guest. They change the machine's network, and so run only inside
// .ci/rdma-guest.
package fabric
