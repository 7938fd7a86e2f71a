//go:build !linux

package stress

import "syscall"

// Only Linux can have a stopped child die with its parent, so elsewhere none is stopped.
const canStop = false

func diesWithParent() *syscall.SysProcAttr { return nil }

func (*child) stop()   {}
func (*child) resume() {}
