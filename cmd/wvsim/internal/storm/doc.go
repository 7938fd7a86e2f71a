// Package storm has only tests: of long runs, crowds of bad clients, and links
// that are cut.
//
//	go test ./cmd/wvsim/internal/storm                         # small sizes
//	go test ./cmd/wvsim/internal/storm -full                   # needs 20,000 descriptors
//	go test -tags netns ./cmd/wvsim/internal/storm -run Netns  # needs Linux, root and iproute2
//
// With -full, the two paths of TestNetnsAuto have 400 Mbit/s each, and a case that runs alone logs a figure:
//
//	go test -tags netns ./cmd/wvsim/internal/storm -run NetnsAuto/dialled_path_cut -full -v
package storm
