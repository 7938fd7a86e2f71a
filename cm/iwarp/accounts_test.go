package iwarp

import (
	"net"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAccountsOfHostsThatHaveGoneAreForgotten(t *testing.T) {
	var a accounts
	kept := a.of(&net.TCPAddr{IP: net.IP{127, 0, 0, 1}, Port: 1})
	for round := range byte(10) {
		for host := range byte(100) {
			assert.NotSame(t, kept, a.of(&net.TCPAddr{IP: net.IP{127, 1, round, host}}))
		}
		runtime.GC()
	}
	assert.Less(t, len(a.byHost), 500)
	assert.Same(t, kept, a.of(&net.TCPAddr{IP: net.ParseIP("::ffff:127.0.0.1"), Port: 2}))
}
