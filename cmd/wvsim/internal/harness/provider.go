// Package harness has what wvsim's commands share: providers that are checked for leaks, a
// server, and a tally of failures. Package child starts their other processes, and package meter
// times them.
package harness

import (
	"errors"
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

// WithProvider opens a provider for use, and closes it afterwards. It returns the number of
// objects that use has left alive, which is an error too.
func WithProvider(driver cm.Driver, config endpoint.Config, use func(*endpoint.Provider) error) (leaked int, _ error) {
	p, err := endpoint.Open(driver, config)
	if err != nil {
		return 0, err
	}
	err = use(p)
	leaked, leak := Leaks(p) // This comes first, since Close would hide them.
	return leaked, errors.Join(err, leak, p.Close())
}

// Leaks counts the objects that p still holds, and describes them in an error.
func Leaks(p *endpoint.Provider) (int, error) {
	a := p.Stats().Alive
	if a == (endpoint.Alive{}) {
		return 0, nil
	}
	return a.Endpoints + a.Listeners + a.IDs + a.Requests + a.Regions, fmt.Errorf("objects have leaked: %+v", a)
}
