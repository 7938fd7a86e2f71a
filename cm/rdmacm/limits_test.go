//go:build rdma && linux && cgo

package rdmacm

import (
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// limitsOf is for a device whose kernel driver reports every feature.
func limitsOf(t *testing.T, vendor uint32, host releases) cm.Limits {
	tr := &transport{attributes: attributes{quirks: quirksByVendor[vendor], maxShared: 1, invalidates: true}}
	tr.maxWork, tr.maxCQ = 1000, 1000
	require.NoError(t, tr.setLimits(0, host))
	return tr.limits
}

func TestSendInvalidateNeedsALibraryThatTakesIt(t *testing.T) {
	for vendor, first := range map[uint32]int{broadcomVendor: 47, alibabaVendor: 60} {
		assert.False(t, limitsOf(t, vendor, releases{}).SendInvalidate)
		assert.False(t, limitsOf(t, vendor, releases{rdmaCore: first - 1}).SendInvalidate)
		assert.True(t, limitsOf(t, vendor, releases{rdmaCore: first}).SendInvalidate)
	}
	assert.False(t, limitsOf(t, emulexVendor, releases{rdmaCore: 65}).SendInvalidate)
	assert.True(t, limitsOf(t, mellanoxVendor, releases{}).SendInvalidate)
}

func TestNoPoolsWhereTheyLoseSlots(t *testing.T) {
	older, newer := parseReleases("6.1.0-61-amd64", nil), parseReleases("6.12.122+deb12-amd64", nil)
	assert.True(t, limitsOf(t, rxeVendor, older).RecvPools)
	assert.False(t, limitsOf(t, rxeVendor, newer).RecvPools)
	assert.False(t, limitsOf(t, broadcomVendor, older).RecvPools)
	assert.True(t, limitsOf(t, mellanoxVendor, newer).RecvPools)

	backported := parseReleases("5.14.0-427.el9.x86_64", nil)
	assert.False(t, limitsOf(t, rxeVendor, backported).RecvPools)
	older.noGracePeriods = true
	assert.False(t, limitsOf(t, rxeVendor, older).RecvPools)
	assert.True(t, limitsOf(t, mellanoxVendor, older).RecvPools)
}

func TestGrantsNeedALibraryWithWindows(t *testing.T) {
	id, library := postingID(t, attributes{windows: true, maxWork: 1000, maxCQ: 1000})
	tr := id.transport
	require.NoError(t, tr.setLimits(0, releases{}))
	assert.False(t, tr.limits.Grants)
	library.AddWindows()
	require.NoError(t, tr.setLimits(0, releases{}))
	assert.True(t, tr.limits.Grants)
}

func TestGrantBeyondWhatConnectXBinds(t *testing.T) {
	const most = 2 << 30
	b, err := syscall.Mmap(-1, 0, most+1, syscall.PROT_NONE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	require.NoError(t, err)
	defer func() { require.NoError(t, syscall.Munmap(b)) }()
	id, library := postingID(t, madeBy(mellanoxVendor))
	library.AddWindows()
	id.transport.limits.Grants = true

	_, err = id.Grant(new(registration), b, cm.RemoteRead)
	require.ErrorIs(t, err, cm.ErrLimit)
	require.NotErrorIs(t, err, errors.ErrUnsupported)
	_, err = id.Grant(new(registration), b[:most], cm.RemoteRead)
	require.NoError(t, err)
}

func TestReleasesOfThisHost(t *testing.T) {
	assert.Equal(t, releases{linux: 5_014, rdmaCore: 51},
		parseReleases("5.14.0-427.el9.x86_64", []byte("7f00-7f01 r--p 00000000 08:01 42 /usr/lib64/libibverbs.so.1.14.51.0\n")))
	require.NoError(t, loadLibraries())
	host := hostReleases()
	assert.Positive(t, host.linux)
	assert.GreaterOrEqual(t, host.rdmaCore, 30)
}
