package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/named"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/cm/sim"
)

const (
	// deviceTransport is the one that needs a device and its address.
	deviceTransport = "rdmacm"
	// simTransport is the one that package named lacks, since it reaches no other process.
	simTransport = "sim"
)

// subject is a transport to run on.
type subject struct {
	named.Driver
	delay time.Duration // of a simulated device
}

func simSubject(mux bool, delay time.Duration) subject {
	return subject{named.Driver{Transport: simTransport, Mux: mux}, delay}
}

func (s subject) simulated() bool { return s.Transport == simTransport }

// name is how reports call it.
func (s subject) name() string { return named.Driver{Transport: s.Transport, Mux: s.Mux}.String() }

// driver returns a driver whose providers reach each other.
func (s subject) driver() cm.Driver {
	if !s.simulated() {
		return s.Driver
	}
	fabric := sim.NewFabric(sim.Config{DeviceDelay: s.delay})
	if s.Mux {
		return mux.Driver{Over: fabric}
	}
	return fabric
}

// listenAt returns addr, or else a free port on loopback or the device.
func (s subject) listenAt(addr string) string {
	if addr == "" && s.Transport == deviceTransport {
		if device, err := (rdmacm.Driver{Device: s.Device}).Lookup(); err == nil { // if not, Open says why
			return netip.AddrPortFrom(device.Addrs[0], 0).String()
		}
	}
	return cmp.Or(addr, "127.0.0.1:0")
}

// transportFlag is --transport, with --device and --mux, which each give a part of its name.
type transportFlag struct {
	value    named.Driver
	takesSim bool
	device   string
	mux      bool
}

// addTransport offers the transports that reach another process.
func addTransport(cmd *cobra.Command) *transportFlag { return new(transportFlag).addTo(cmd) }

func addTransportOrSim(cmd *cobra.Command) *transportFlag {
	return (&transportFlag{takesSim: true}).addTo(cmd)
}

func (f *transportFlag) addTo(cmd *cobra.Command) *transportFlag {
	f.value.Transport = "iwarp"
	words := []string{"iwarp", "shm", deviceTransport}
	if f.takesSim {
		words = append(words, simTransport)
	}
	cmd.Flags().Var(f, "transport", f.usage())
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("transport", cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
	cmd.Flags().StringVar(&f.device, "device", "", "RDMA device `NAME` for rdmacm (default: the only usable one)")
	cmd.Flags().BoolVar(&f.mux, "mux", false, "carry the connections on a shared link, as mux+ does; both sides need it")
	cmd.Args = cobra.MatchAll(cmd.Args, f.check)
	return f
}

func (f *transportFlag) usage() string {
	if f.takesSim {
		return simTransport + ", " + named.Usage
	}
	return named.Usage
}

func (f *transportFlag) Type() string   { return "NAME" }
func (f *transportFlag) String() string { return f.value.String() }

func (f *transportFlag) Set(s string) error {
	for _, simulated := range []subject{simSubject(false, 0), simSubject(true, 0)} {
		if f.takesSim && strings.EqualFold(s, simulated.name()) {
			f.value = simulated.Driver
			return nil
		}
	}
	if err := f.value.UnmarshalText([]byte(s)); err != nil {
		return errors.New("want " + f.usage())
	}
	return nil
}

func (f *transportFlag) check(*cobra.Command, []string) error {
	switch {
	case f.device == "":
	case f.value.Transport != deviceTransport:
		return fmt.Errorf("--device does not apply to %s: add --transport %s", f.value.Transport, deviceTransport)
	case f.value.Device != "" && f.value.Device != f.device:
		return errors.New("--transport and --device name two devices")
	}
	return nil
}

// chosen returns what the flags ask for.
func (f *transportFlag) chosen() subject {
	return subject{Driver: named.Driver{Transport: f.value.Transport, Device: cmp.Or(f.device, f.value.Device), Mux: f.mux || f.value.Mux}}
}

// arg returns the flag that gives a second process the same transport.
func (f *transportFlag) arg() string { return "--transport=" + f.chosen().String() }
