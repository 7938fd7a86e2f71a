// Package named chooses a transport by a string, such as a flag or a field of a file, so
// that one binary serves every host:
//
//	var driver named.Driver
//	flag.TextVar(&driver, "transport", driver, named.Usage)
//	flag.Parse()
//	p, err := endpoint.Open(driver, endpoint.Config{})
//
// A name is "auto", "auto:PATHS", "iwarp", "shm", "rdmacm" or "rdmacm:DEVICE", in any letter case.
// "auto" takes the best path that package auto has, and a list such as "auto:tcp" or
// "auto:shm,rdma" allows only those. With "mux+" in front, the connections share a link of that transport.
// Each driver has its default settings, and auto may have [Driver.TLS]: for others, use its own package.
//
// Every name parses on every host. Open says why a transport is not usable there, and
// never falls back to another.
package named

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/cm/shm"
)

// Usage lists the names, for a flag's help.
const Usage = "auto, auto:PATHS (any of shm,rdma,tcp), iwarp, shm, rdmacm or rdmacm:DEVICE, with mux+ in front for shared links"

const muxPrefix = "mux+"

// Driver is a [cm.Driver] whose text, and so its JSON, is its name. The zero value is iwarp.
type Driver struct {
	// Transport is "auto", "iwarp", "shm" or "rdmacm". Empty means "iwarp".
	Transport string
	// Device is [rdmacm.Driver.Device]. The other transports have none.
	Device string
	// Paths is a list for [auto.ParsePaths], such as "shm,rdma", or empty for any path. The other transports have none.
	Paths string
	// Mux is true if the connections share links.
	Mux bool
	// TLS is [auto.Driver.TLS], and no part of the name. If it is set, Open fails for any other transport.
	TLS *tls.Config
}

// Parse returns the driver of that name. It ignores space around the name.
func Parse(name string) (Driver, error) {
	transport, device, hasDevice := strings.Cut(strings.TrimSpace(name), ":")
	d := Driver{Device: device}
	d.Transport, d.Mux = strings.CutPrefix(strings.ToLower(transport), muxPrefix)
	if d.Transport == "auto" {
		d.Device, d.Paths = "", strings.ToLower(device)
	}
	if d.Transport == "" || hasDevice && (device == "" || strings.ContainsFunc(device, unicode.IsSpace)) {
		return Driver{}, errUnknown(name)
	}
	if _, err := d.transport(); err != nil {
		return Driver{}, err
	}
	return d, nil
}

func errUnknown(name string) error {
	return fmt.Errorf("no transport is named %.64q: want %s", name, Usage)
}

// Open implements [cm.Driver].
func (d Driver) Open(options cm.Options) (cm.Transport, error) {
	driver, err := d.transport()
	if err != nil {
		return nil, err
	}
	if _, isAuto := driver.(auto.Driver); d.TLS != nil && (!isAuto || d.Mux) {
		return nil, fmt.Errorf("%w: %v has no TLS: use auto", errors.ErrUnsupported, d)
	}
	if d.Mux {
		driver = mux.Driver{Over: driver}
	}
	return driver.Open(options)
}

// transport returns the driver without mux.
func (d Driver) transport() (cm.Driver, error) {
	switch name := strings.ToLower(cmp.Or(d.Transport, "iwarp")); {
	case name == "auto" && d.Device == "":
		if d.Paths == "" {
			return auto.Driver{TLS: d.TLS}, nil
		}
		paths, err := auto.ParsePaths(d.Paths)
		return auto.Driver{Paths: paths, TLS: d.TLS}, err
	case d.Paths != "": // Only auto has paths.
	case name == "rdmacm":
		return rdmacm.Driver{Device: d.Device}, nil
	case name == "iwarp" && d.Device == "":
		return iwarp.Driver{}, nil
	case name == "shm" && d.Device == "":
		return shm.Driver{}, nil
	}
	return nil, errUnknown(d.String())
}

// String returns the name, such as "mux+rdmacm:mlx5_0".
func (d Driver) String() string {
	name := cmp.Or(d.Transport, "iwarp")
	if d.Mux {
		name = muxPrefix + name
	}
	if detail := d.Device + d.Paths; detail != "" {
		name += ":" + detail
	}
	return name
}

// MarshalText implements [encoding.TextMarshaler].
func (d Driver) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler] with [Parse]. It keeps d.TLS, and an error leaves d as it was.
func (d *Driver) UnmarshalText(text []byte) error {
	parsed, err := Parse(string(text))
	if err != nil {
		return err
	}
	parsed.TLS = d.TLS
	*d = parsed
	return nil
}
