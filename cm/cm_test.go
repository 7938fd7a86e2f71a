package cm_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

func ExampleRemote() {
	advertised, _ := cm.Remote{Addr: 4096, Len: 1024, Key: 7}.MarshalBinary()

	var remote cm.Remote // on the peer
	if err := remote.UnmarshalBinary(advertised); err == nil {
		fmt.Printf("%+v\n", remote.Slice(24, 124))
	}
	// Output: {Addr:4120 Len:100 Key:7}
}

func TestRemoteBinaryForm(t *testing.T) {
	want := cm.Remote{Addr: 1 << 40, Len: 9, Key: 0x100}
	b, err := want.MarshalBinary()
	require.NoError(t, err)
	var got cm.Remote
	require.NoError(t, got.UnmarshalBinary(append(b, 0, 0, 0)), "padding")
	assert.Equal(t, want, got)
	assert.ErrorContains(t, got.UnmarshalBinary(b[1:]), "19 bytes")
	assert.ErrorContains(t, got.UnmarshalBinary(append(b, 1)), "21 bytes")
}

func TestSliceOutsideARemoteIsEmpty(t *testing.T) {
	r := cm.Remote{Addr: 8, Len: 10, Key: 1}
	assert.Zero(t, r.Slice(0, 11))
	assert.Zero(t, r.Slice(5, 4))
}

func TestRejectDataIsInertText(t *testing.T) {
	err := &cm.RejectError{Data: []byte("no\n\x1b[2J\u202e\x00\x00")}
	assert.Equal(t, `rejected by the peer: "no\n\x1b[2J\u202e"`, err.Error())
	assert.Less(t, len((&cm.RejectError{Data: []byte(fmt.Sprintf("%500d", 1))}).Error()), 100)
}
