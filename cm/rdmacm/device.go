//go:build rdma && linux && cgo

package rdmacm

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"syscall"
)

var errNoDevice = errors.New("no RDMA device was found: load the NIC's driver and ib_uverbs, and install ibverbs-providers; " +
	"without a NIC, use the iwarp transport, or add a software device with \"rdma link add\"")

// devices describes the named device, or all if the name is empty. Of the others it
// gives only the names.
func devices(name string) (all []Device, err error) {
	err = eachDevice(func(d verbsDevice) {
		device := Device{Name: d.name()}
		if name == "" || strings.EqualFold(name, device.Name) {
			device.Err = device.describe(d)
		}
		all = append(all, device)
	})
	if err != nil && !errors.Is(err, syscall.ENOSYS) { // which means a kernel without ib_uverbs
		return nil, err
	}
	if len(all) == 0 {
		return nil, errNoDevice
	}
	slices.SortFunc(all, func(a, b Device) int { return cmp.Compare(a.Name, b.Name) })
	return all, nil
}

// describe fills d in, and returns why it is not usable.
func (d *Device) describe(device verbsDevice) error {
	context, err := device.open()
	if err != nil {
		return deviceFileError(err, "ib_uverbs")
	}
	defer context.close()
	a, err := context.query()
	switch {
	case err != nil:
		return err
	case a.iwarp:
		d.Kind = "iWARP"
	case a.ethernet:
		d.Kind = "RoCE"
	default:
		d.Kind = "InfiniBand"
	}
	if !a.active {
		return errors.New("no port is active: check the cable, that the interface is up, and on InfiniBand the subnet manager")
	}
	d.Addrs, err = (&addrBook{device: device}).list()
	if err == nil && len(d.Addrs) == 0 {
		return errors.New("it has no IP address: give its network interface one (on InfiniBand, that of IPoIB)")
	}
	return err
}

func deviceFileError(err error, module string) error {
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENODEV) {
		return fmt.Errorf("%w: load the %s module, and let this user or container open the files in /dev/infiniband", err, module)
	}
	return err
}
