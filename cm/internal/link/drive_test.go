package link

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhichInputMakesACrowd(t *testing.T) {
	for name, c := range map[string]struct {
		run            receiver
		several, crowd bool
	}{
		"many messages for one connection": {run: receiver{messages: 9}},
		"one for another, with one waiter": {run: receiver{messages: 1, changes: 1}},
		"one for another, with several":    {run: receiver{messages: 1, changes: 1}, several: true, crowd: true},
		"a new connection":                 {run: receiver{messages: 1, changes: 1, served: true}, crowd: true},
		"messages for several":             {run: receiver{messages: 2, changes: 2}, crowd: true},
	} {
		l := &link{receiver: c.run}
		l.reviewCrowd(c.several)
		assert.Equal(t, c.crowd, l.crowded > 0, name)
	}
}

func TestWaitersPollAgainOnceACrowdHasGone(t *testing.T) {
	l := &link{receiver: receiver{messages: 2, changes: 2}}
	joined := 0
	l.source.Poller, l.source.Join = idlePoller{}, func() { joined++ }
	l.reviewCrowd(false)
	l.receiver = receiver{} // as after an acknowledgement, which is all that a sender may ever get
	for range 2 * crowdMemory {
		l.source.Spin(t.Context(), func() bool { return false })
		l.reviewCrowd(false)
	}
	assert.Equal(t, crowdMemory, joined)
}

type idlePoller struct{}

func (idlePoller) Poll() bool { return false }
func (idlePoller) Rest()      {}
