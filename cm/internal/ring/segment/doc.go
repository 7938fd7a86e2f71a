// Package segment is anonymous shared memory on Linux. A segment has no name: it is
// passed as a descriptor, and is gone when its last holder is, however that ends.
//
// Each attachment is a handle of its own, which alone can detach it. So two holders
// in one process are no different from two processes.
package segment
