package rdmacm_test

import (
	"fmt"
	"net/netip"

	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/endpoint"
)

// What this prints depends on the machine.
func Example() {
	driver := rdmacm.Driver{} // the only usable device
	device, err := driver.Lookup()
	if err != nil {
		fmt.Println(err)
		return
	}
	p, err := endpoint.Open(driver, endpoint.Config{})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer p.Close()

	l, err := p.Listen(netip.AddrPortFrom(device.Addrs[0], 0).String())
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(device.Name, "listens on", l.Addr())
}
