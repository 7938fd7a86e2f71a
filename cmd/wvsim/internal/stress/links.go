package stress

import (
	"math/rand/v2"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/named"
	"github.com/wv/wv/cm/shm"
)

// byType replaces the name of a transport that has links by its own driver, which has settings.
func byType(driver cm.Driver) cm.Driver {
	name, isNamed := driver.(named.Driver)
	switch {
	case !isNamed:
	case name.Mux:
		name.Mux = false
		return mux.Driver{Over: name}
	case name.Transport == "auto":
		paths, _ := auto.ParsePaths(name.Paths) // None means all.
		return auto.Driver{Paths: paths, TLS: name.TLS}
	case name.Transport == "shm":
		return shm.Driver{}
	}
	return driver
}

// strainLinks may give a driver links that close as soon as they are unused, so that their ends
// cross new Connects, or that have no memory to spare. A driver without links stays as it is.
func strainLinks(rng *rand.Rand, driver cm.Driver) cm.Driver {
	idle := func() time.Duration { return pick(rng, 0, 50*time.Microsecond) }
	switch d := driver.(type) {
	case auto.Driver:
		d.IdleTimeout = idle()
		return d
	case shm.Driver:
		d.IdleTimeout = idle()
		return d
	case mux.Driver:
		d.IdleTimeout, d.MaxEarlyBytes = idle(), pick[int64](rng, 0, 0, 1)
		return d
	}
	return driver
}
