// Package storm has only tests: of bursts, long runs, crowds of bad clients, and links
// that are cut.
//
//	go test ./internal/tools/storm                         # small sizes
//	go test ./internal/tools/storm -full                   # needs 20,000 descriptors
//	go test -tags netns ./internal/tools/storm -run Netns  # needs Linux, root and iproute2
package storm
