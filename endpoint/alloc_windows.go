package endpoint

import "golang.org/x/sys/windows"

// probeMemory returns an error if the Go heap could not grow by n bytes now. It
// commits them as Go would, and touches none.
func probeMemory(n int) error {
	address, err := windows.VirtualAlloc(0, uintptr(n), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		return err
	}
	return windows.VirtualFree(address, 0, windows.MEM_RELEASE)
}
