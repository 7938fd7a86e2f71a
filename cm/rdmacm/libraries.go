//go:build rdma && linux && cgo

package rdmacm

/*
#cgo LDFLAGS: -ldl
#include <stdlib.h>
#include "libraries.h"
*/
import "C"

import (
	"fmt"
	"sync"
	"unsafe"
)

var libraries struct {
	mu     sync.Mutex
	loaded bool
}

// loadLibraries precedes every other call into C. After a failure the next call tries again, since
// the libraries may have been installed meanwhile.
func loadLibraries() error {
	libraries.mu.Lock()
	defer libraries.mu.Unlock()
	if libraries.loaded {
		return nil
	}
	if complaint := C.wv_load_libraries(); complaint != nil {
		defer C.free(unsafe.Pointer(complaint))
		return fmt.Errorf("%s: install libibverbs and librdmacm (rdma-core), or use the iwarp transport", C.GoString(complaint))
	}
	libraries.loaded = true
	return nil
}
