package main

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/mux"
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

// transportFlag is --transport, and --device and --mux where those can apply.
type transportFlag struct {
	*choice
	device string
	mux    bool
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

// withMux also offers --mux.
func (f *transportFlag) withMux(cmd *cobra.Command) *transportFlag {
	cmd.Flags().BoolVar(&f.mux, "mux", false, "carry the connections on a shared link of the transport; both sides need it")
	return f
}

// args returns the flags that give a second process the same transport.
func (f *transportFlag) args() []string {
	return []string{"--transport=" + f.value, "--device=" + f.device, "--mux=" + strconv.FormatBool(f.mux)}
}

func (f *transportFlag) check(*cobra.Command, []string) error {
	if f.device != "" && f.value != deviceTransport {
		return errors.New("--device does not apply to " + f.value + ": add --transport " + deviceTransport)
	}
	return nil
}

// subject is a transport to run on.
type subject struct {
	transport string
	mux       bool
	delay     time.Duration // of a simulated device
}

// name is how reports call it.
func (s subject) name() string {
	if s.mux {
		return "mux+" + s.transport
	}
	return s.transport
}

// chosen returns what the flags ask for.
func (f *transportFlag) chosen() subject { return subject{transport: f.value, mux: f.mux} }

func (f *transportFlag) driver(s subject) (d cm.Driver) {
	if s.transport == deviceTransport {
		d = rdmacm.Driver{Device: f.device}
	} else {
		d = transportNamed(s.transport).Driver(load.Options{DeviceDelay: s.delay})
	}
	if s.mux {
		return mux.Driver{Over: d}
	}
	return d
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
