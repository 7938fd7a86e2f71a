package main

import (
	"fmt"
	"math/bits"
	"time"
)

const version = 0x010300 // NVMe 1.3

// The properties, which are a PCIe controller's registers.
const (
	propCapabilities = 0x00
	propVersion      = 0x08
	propConfig       = 0x14
	propStatus       = 0x1c
)

func (ctrl *controller) property(c *command) (uint64, status) {
	get, property, wide := c.fabricsType() == propertyGet, c.word(11), c[40]&7 != 0
	switch {
	case !get && c.fabricsType() != propertySet:
		return 0, invalidOpcode
	case wide != (property == propCapabilities):
		return 0, invalidField
	case !get && property == propConfig:
		ctrl.config.Store(c.word(12))
		return 0, success
	case get && property == propConfig:
		return uint64(ctrl.config.Load()), success
	case get && property == propVersion:
		return version, success
	case get && property == propCapabilities:
		const readyIn15Seconds, nvmCommands = 30 << 24, 1 << 37
		return (maxDepth - 1) | readyIn15Seconds | nvmCommands, success
	case get && property == propStatus:
		const ready, shutDown, askedToShutDown = 1, 2 << 2, 3 << 14
		config := uint64(ctrl.config.Load())
		if config&askedToShutDown != 0 {
			return config&ready | shutDown, success
		}
		return config & ready, success
	}
	return 0, invalidField
}

const (
	featureQueues = 7
	// unanswered is no status of NVMe's. The command stays pending for good.
	unanswered status = 0xffff
)

func (q *queue) admin(ctrl *controller, c *command, data []byte) (uint64, status) {
	clear(data)
	switch selector := c[40]; c.opcode() {
	case opIdentify:
		return 0, q.target.identify(ctrl, c, data)
	case opGetLogPage:
		words := uint64(le.Uint32(c[42:])) + 1
		if uint64(len(data)) != 4*words {
			return 0, badDataLength
		} else if selector < 1 || selector > 3 {
			return 0, invalidLogPage
		}
		return 0, success // The logs of errors, health and firmware are all zeros.
	case opSetFeatures, opGetFeatures:
		if selector != featureQueues {
			return 0, invalidField
		}
		return (maxIOQueues-1)<<16 | (maxIOQueues - 1), success
	case opKeepAlive:
		q.keepAlive(ctrl)
		return 0, success
	case opAsyncEvent:
		return 0, unanswered // It asks for the next event, and a RAM disk has none.
	}
	return 0, invalidOpcode
}

// What Identify can ask for.
const (
	identifyNamespace = iota
	identifyController
	identifyNamespaceList
	identifyNamespaceIDs

	identifySize = 4096
)

// identify fills in b, which is zeros.
func (t *target) identify(ctrl *controller, c *command, b []byte) status {
	switch what := c[40]; {
	case len(b) != identifySize:
		return badDataLength
	case what > identifyNamespaceIDs:
		return invalidField
	case what == identifyController:
		t.describe(ctrl, b)
	case what == identifyNamespaceList: // of those above the command's
		if c.namespace() < t.disk.id {
			le.PutUint32(b, t.disk.id)
		}
	case what == identifyNamespace && c.namespace() > 0 && c.namespace() < t.disk.id:
		// An id that is valid but not in use is described by zeros.
	case c.namespace() != t.disk.id:
		return invalidNamespace
	case what == identifyNamespace:
		t.disk.describe(b)
	case what == identifyNamespaceIDs:
		b[0], b[1] = 2, byte(len(t.disk.guid)) // one, of the type NGUID
		copy(b[4:], t.disk.guid[:])
	}
	return success
}

// describe fills in a controller's data. The comments give the specification's names.
func (t *target) describe(ctrl *controller, b []byte) {
	const (
		descriptors      = 1
		keyedDescriptors = 1 << 2
		dataOffsets      = 1 << 20
	)
	copy(b[4:], fmt.Sprintf("%-20x%-40s%-8s", t.disk.guid[:8], "wv RAM disk", "1")) // SN, MN, FR
	b[76] = 1 << 1                                                                  // CMIC: there may be other controllers
	b[77] = log2(maxTransfer / 4096)                                                // MDTS
	le.PutUint16(b[78:], ctrl.id)                                                   // CNTLID
	le.PutUint32(b[80:], version)                                                   // VER
	le.PutUint16(b[320:], uint16(keepAliveUnit/(100*time.Millisecond)))             // KAS
	b[512], b[513] = 0x11*log2(commandSize), 0x11*log2(completionSize)              // SQES, CQES: the least and most
	le.PutUint16(b[514:], maxDepth)                                                 // MAXCMD
	le.PutUint32(b[516:], t.disk.id)                                                // NN: the greatest valid id
	le.PutUint32(b[536:], descriptors|keyedDescriptors|dataOffsets)                 // SGLS
	copy(b[768:], t.nqn)                                                            // SUBNQN
	le.PutUint32(b[1792:], capsuleSize/16)                                          // IOCCSZ
	le.PutUint32(b[1796:], completionSize/16)                                       // IORCSZ
	b[1803] = 1                                                                     // MSDBD: one descriptor for a command
}

func log2(n uint) byte { return byte(bits.TrailingZeros(n)) }
