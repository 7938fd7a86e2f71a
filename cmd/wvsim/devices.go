package main

import (
	"cmp"
	"context"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/named"
	"github.com/wv/wv/cm/rdmacm"
)

func newDevices() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "devices",
		Short: "List the transports and RDMA devices, and why any is not usable",
		Args:  noArgs,
	}
	var out report[deviceRow]
	out.addTo(cmd, "transport", "device", "kind", "addresses", "usable")
	cmd.RunE = action(func(cmd *cobra.Command) error {
		for _, name := range []string{autoTransport, "iwarp", simTransport, "shm"} {
			driver, _ := transport{Driver: named.Driver{Transport: name}}.driver()
			out.rows = append(out.rows, deviceRow{Transport: name}.verdict(tryOpen(driver)))
		}
		devices, err := rdmacm.Devices()
		if err != nil {
			out.rows = append(out.rows, deviceRow{Transport: deviceTransport}.verdict(err))
		}
		for _, d := range devices {
			if d.Err == nil {
				d.Err = tryOpen(rdmacm.Driver{Device: d.Name})
			}
			out.rows = append(out.rows, deviceRow{Transport: deviceTransport, Device: d.Name, Kind: d.Kind, Addrs: d.Addrs}.verdict(d.Err))
		}
		return out.print(cmd)
	})
	return cmd
}

func tryOpen(d cm.Driver) error {
	t, err := d.Open(cm.Options{})
	if err != nil {
		return err
	}
	return t.Close(context.Background())
}

type deviceRow struct {
	Transport string       `json:"transport"`
	Device    string       `json:"device,omitzero"`
	Kind      string       `json:"kind,omitzero"`
	Addrs     []netip.Addr `json:"addresses,omitzero"`
	Usable    bool         `json:"usable"`
	Reason    string       `json:"reason,omitzero"`
}

func (r deviceRow) verdict(err error) deviceRow {
	if r.Usable = err == nil; err != nil {
		r.Reason = strings.TrimPrefix(err.Error(), r.Transport+": ")
	}
	return r
}

func (r deviceRow) line() string {
	var addrs []string
	for _, a := range r.Addrs {
		addrs = append(addrs, a.String())
	}
	usable := "yes"
	if !r.Usable {
		usable = "no: " + r.Reason
	}
	return strings.Join([]string{r.Transport, cmp.Or(r.Device, "-"), cmp.Or(r.Kind, "-"), cmp.Or(strings.Join(addrs, ","), "-"), usable}, "\t")
}
