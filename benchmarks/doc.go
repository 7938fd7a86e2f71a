// Package benchmarks holds wv's Go benchmarks:
//
//	go test -run '^$' -bench . ./benchmarks
//
// Those with a baseline take turns with it in one run, and report the ratio. Their
// other figures depend on the machine and on what else it is doing.
package benchmarks
