package auto

import (
	"fmt"
	"strings"

	"github.com/wv/wv/cm/internal/link"
)

// Paths is a set of the ways that a link can take.
type Paths uint8

// The paths, the best first.
const (
	SharedMemory Paths = 1 << iota
	RDMA
	TCP

	allPaths = SharedMemory | RDMA | TCP
)

var pathNames = [...]struct {
	path Paths
	name string
}{{SharedMemory, "shm"}, {RDMA, "rdma"}, {TCP, "tcp"}}

// String returns a list such as "shm,rdma".
func (p Paths) String() string {
	var names []string
	for _, n := range pathNames {
		if p&n.path != 0 {
			names = append(names, n.name)
		}
	}
	return strings.Join(names, ",")
}

// ParsePaths returns the set for a list such as "shm,rdma", in any order and letter case.
func ParsePaths(list string) (Paths, error) {
	var paths Paths
	for name := range strings.SplitSeq(list, ",") {
		var path Paths
		for _, n := range pathNames {
			if strings.EqualFold(strings.TrimSpace(name), n.name) {
				path = n.path
			}
		}
		if path == 0 {
			return 0, fmt.Errorf("no path is named %.32q: want any of %v", name, allPaths)
		}
		paths |= path
	}
	return paths, nil
}

// shown returns one path as a link shows it. Only RDMA has a device.
func (p Paths) shown(device string) link.Path {
	switch p {
	case SharedMemory:
		return link.Path{Kind: link.PathSharedMemory, Name: p.String()}
	case RDMA:
		return link.Path{Kind: link.PathRDMA, Name: p.String() + ":" + device}
	}
	return link.Path{Kind: link.PathTCP, Name: p.String()}
}
