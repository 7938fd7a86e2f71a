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
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/named"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
)

const (
	// autoTransport is the one whose name may go on to choose its path.
	autoTransport = "auto"
	// deviceTransport is the one that needs a device and its address.
	deviceTransport = "rdmacm"
	// simTransport is the one that package named lacks, since it reaches no other process.
	simTransport = "sim"
)

// transport is a transport to run on.
type transport struct {
	named.Driver
	delay     time.Duration // of a simulated device
	directory string        // auto's
	files     tlsFiles      // from which Driver.TLS is loaded
}

func simulated(mux bool, delay time.Duration) transport {
	return transport{Driver: named.Driver{Transport: simTransport, Mux: mux}, delay: delay}
}

func (t transport) isSim() bool { return t.Transport == simTransport }

// name is how reports call it.
func (t transport) name() string {
	t.Device = ""
	return t.String()
}

// sharesLinks reports whether only the first Connect to a server reaches the wire's own set-up.
func (t transport) sharesLinks() bool {
	return t.Mux || t.Transport == autoTransport || t.Transport == "shm"
}

// args returns the flags that give a second process the same transport.
func (t transport) args() []string {
	return append(t.files.args(), "--transport="+t.String(), "--directory="+t.directory)
}

// realDriver returns the driver of a transport that is not simulated.
func (t transport) realDriver() cm.Driver {
	if t.directory == "" {
		return t.Driver
	}
	paths, _ := auto.ParsePaths(t.Paths) // The flag has checked them, and none means all.
	driver := auto.Driver{Paths: paths, Directory: t.directory, TLS: t.TLS}
	if t.Mux {
		return mux.Driver{Over: driver}
	}
	return driver
}

// driver returns a driver whose providers reach each other, and its fabric if it is simulated.
func (t transport) driver() (cm.Driver, *sim.Fabric) {
	if !t.isSim() {
		return t.realDriver(), nil
	}
	fabric := sim.NewFabric(sim.Config{DeviceDelay: t.delay})
	if t.Mux {
		return mux.Driver{Over: fabric}, fabric
	}
	return fabric, fabric
}

// listenAt returns addr, or else a free port on loopback or the device.
func (t transport) listenAt(addr string) string {
	if addr == "" && t.Transport == deviceTransport {
		if device, err := (rdmacm.Driver{Device: t.Device}).Lookup(); err == nil { // if not, Open says why
			return netip.AddrPortFrom(device.Addrs[0], 0).String()
		}
	}
	return cmp.Or(addr, harness.AnyPort)
}

// addTransport adds --transport, --directory, the flags of TLS, and --device and --mux, which each give a part of its name.
// It offers the transports that reach another process, and the others that it is given.
func addTransport(cmd *cobra.Command, t *transport, others ...string) {
	t.Transport = "iwarp"
	usage := strings.Join(append(others, named.Usage), ", ")
	addFlag(cmd, &t.Driver, "transport", syntax[named.Driver]{"NAME", func(s string) (named.Driver, error) {
		for _, other := range others {
			if name, mux := strings.CutPrefix(strings.ToLower(s), "mux+"); name == other {
				return named.Driver{Transport: other, Mux: mux}, nil
			}
		}
		driver, err := named.Parse(s)
		if err != nil && !strings.Contains(strings.ToLower(s), autoTransport+":") {
			err = errors.New("want " + usage) // The list of package named lacks the others.
		}
		return driver, err
	}}, usage)
	complete(cmd, "transport", append(others, autoTransport, autoTransport+":tcp", autoTransport+":shm,rdma", "iwarp", "shm", deviceTransport))
	device := cmd.Flags().String("device", "", "RDMA device `NAME` for rdmacm (default: the only usable one)")
	mux := cmd.Flags().Bool("mux", false, "carry the connections on a shared link, as mux+ does; both sides need it")
	cmd.Flags().StringVar(&t.directory, "directory", "", "for auto, a `DIR` that both sides have mounted, through which containers get shared memory")
	t.files.addTo(cmd)
	cmd.Args = cobra.MatchAll(cmd.Args, func(*cobra.Command, []string) error { return t.combine(*device, *mux) }, t.loadTLS)
}

// combine adds to t what --device and --mux have said.
func (t *transport) combine(device string, mux bool) error {
	switch {
	case t.directory != "" && t.Transport != autoTransport:
		return fmt.Errorf("--directory does not apply to %s: add --transport %s", t.Transport, autoTransport)
	case device == "":
	case t.Transport != deviceTransport:
		return fmt.Errorf("--device does not apply to %s: add --transport %s", t.Transport, deviceTransport)
	case t.Device != "" && t.Device != device:
		return errors.New("--transport and --device name two devices")
	}
	t.Device, t.Mux = cmp.Or(device, t.Device), mux || t.Mux
	return nil
}
