package main

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/spf13/cobra"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/internal/tools/load"
)

// deviceTransport is the one that needs a device and its address. See transportFlag.driver.
const deviceTransport = "rdmacm"

var transports = append(slices.Clip(load.Transports), load.Transport{Name: deviceTransport})

func anyTransport(load.Transport) bool    { return true }
func simulated(t load.Transport) bool     { return t.Simulated }
func realTransport(t load.Transport) bool { return !t.Simulated }

func transportNamed(name string) load.Transport {
	return transports[slices.IndexFunc(transports, func(t load.Transport) bool { return t.Name == name })]
}

// transportFlag is --transport, and --device where that can apply.
type transportFlag struct {
	*choice
	device string
}

// addTransport offers the transports for which offer is true.
func addTransport(cmd *cobra.Command, offer func(load.Transport) bool) *transportFlag {
	var names []string
	for _, t := range transports {
		if offer(t) {
			names = append(names, t.Name)
		}
	}
	f := &transportFlag{choice: addChoice(cmd, "transport", "the transport", names...)}
	if slices.Contains(names, deviceTransport) {
		cmd.Flags().StringVar(&f.device, "device", "", "RDMA device `NAME` for rdmacm (default: the only usable one)")
		cmd.Args = cobra.MatchAll(cmd.Args, f.check)
	}
	return f
}

func (f *transportFlag) check(*cobra.Command, []string) error {
	if f.device != "" && f.value != deviceTransport {
		return errors.New("--device does not apply to " + f.value + ": add --transport " + deviceTransport)
	}
	return nil
}

func (f *transportFlag) driver(t load.Transport, o load.Options) cm.Driver {
	if t.Name == deviceTransport {
		return rdmacm.Driver{Device: f.device}
	}
	return t.Driver(o)
}

// listenAt returns addr, or else a free port on loopback or the device.
func (f *transportFlag) listenAt(addr string) string {
	if addr == "" && f.value == deviceTransport {
		if device, err := (rdmacm.Driver{Device: f.device}).Lookup(); err == nil { // if not, Open says why
			return netip.AddrPortFrom(device.Addrs[0], 0).String()
		}
	}
	return cmp.Or(addr, "127.0.0.1:0")
}
