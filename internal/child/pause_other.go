//go:build !linux

package child

import "os/exec"

// CanPause is false, since only Linux can have a paused child die with its parent.
const CanPause = false

func dieWithParent(*exec.Cmd) {}

// Pause does nothing on this system.
func (*Process) Pause() {}

// Resume does nothing on this system.
func (*Process) Resume() {}
