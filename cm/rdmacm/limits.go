//go:build rdma && linux && cgo

package rdmacm

// This file decides what a device offers: what it reports, less what its driver is known not to do.

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"regexp"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
)

// setLimits needs the attributes and the protection domain.
func (t *transport) setLimits(depth int, host releases) error {
	most := min(t.maxWork, t.maxCQ-sendDepth, maxDepth)
	if depth > most {
		return fmt.Errorf("%w: QueueDepth is %d, and the device allows at most %d: lower it, or leave it at 0", cm.ErrLimit, depth, most)
	}
	t.limits = cm.Limits{
		Network:         "rdmacm",
		ConnectData:     56,
		AcceptData:      196,
		RejectData:      rejectData,
		PadsData:        true,
		QueueDepth:      cmp.Or(depth, min(defaultDepth, most)),
		MaxMessage:      t.maxMessage,
		MaxUnregistered: maxBounce,
		RecvPools:       t.maxShared > 0 && t.keepsSlots(host),
		SendInvalidate:  t.invalidates && host.rdmaCore >= t.invalidatesSince,
		Atomics:         t.atomics,
		HidesCrashes:    true, // the kernel disconnects for a dead process as for a live one
	}
	t.limits.MaxChain, t.limits.MaxBuffers = min(maxChain, t.limits.QueueDepth), t.maxBuffers
	t.limits.SendAwaitsReceive = !t.iwarp
	t.limits.HidesBadInvalidation = t.acksBadKey
	if t.iwarp {
		t.limits.ConnectData, t.limits.AcceptData, t.limits.PadsData = iwarpData, iwarpData-keySize, false
		t.limits.HidesFaults, t.limits.CloseAwaitsHandshakes = true, true
		t.limits.CompletesEarly, t.limits.MayLoseLastSends = true, true
	} else {
		// An iWARP queue pair binds no window before its handshake is over, when the key may have left.
		t.limits.Grants, t.limits.MaxImmediate = t.probeWindows(), math.MaxUint32
	}
	return nil
}

// keepsSlots reports whether a pool is sure to get back the slot of a message that is cut off.
func (t *transport) keepsSlots(host releases) bool {
	if t.slotReturn == afterSoftIRQs && host.noGracePeriods {
		return false
	}
	return !t.losesSlots || t.keepsSlotsOn != 0 && host.linux == t.keepsSlotsOn
}

// probeWindows allocates one, since a kernel driver may report windows that its library lacks.
func (t *transport) probeWindows() bool {
	if !t.windows {
		return false
	}
	mw, err := t.domain.pd.newMW()
	if err == nil {
		_ = mw.close() // fails only if the device has gone
	}
	return err == nil
}

// probeInline returns how many bytes the device takes inline. Verbs tell that only by refusing
// a queue pair that asks for more.
func (t *transport) probeInline(cq verbsCQ) int {
	if !t.takesInline {
		return 0
	}
	for n := maxInline; n >= maxInline/4; n /= 2 {
		size := qpSize{sends: 1, recvs: 1, sendBuffers: t.maxBuffers, recvBuffers: 1, inline: n}
		if qp, err := t.domain.pd.newQP(cq, verbsSRQ{}, 0, size); err == nil {
			_ = qp.close() // fails only if the device has gone
			return n
		}
	}
	return 0
}

// releases are those of this host's software. Each is 0 if it is not known.
type releases struct {
	linux    int // a thousand times the major number, plus the minor
	rdmaCore int
	// noGracePeriods says that [awaitSoftIRQs] does not wait on this kernel.
	noGracePeriods bool
}

// hostReleases follows the loading of the libraries.
func hostReleases() releases {
	var name unix.Utsname
	_ = unix.Uname(&name)                         // fails only for a bad argument
	mappings, _ := os.ReadFile("/proc/self/maps") // without it, the library counts as old
	r := parseReleases(unix.ByteSliceToString(name.Release[:]), mappings)
	r.noGracePeriods = !hasGracePeriods()
	return r
}

// libibverbs has no call that gives its release, but has that in its file's name, behind the ABI's version.
var libraryName = regexp.MustCompile(`/libibverbs\.so\.1\.\d+\.(\d+)`)

func parseReleases(kernel string, mappings []byte) (r releases) {
	var major, minor int
	_, _ = fmt.Sscanf(kernel, "%d.%d", &major, &minor)
	r.linux = 1000*major + minor
	if match := libraryName.FindSubmatch(mappings); match != nil {
		r.rdmaCore, _ = strconv.Atoi(string(match[1]))
	}
	return r
}
