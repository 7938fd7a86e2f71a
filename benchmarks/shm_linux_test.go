package benchmarks

import (
	"fmt"
	"os"
	"testing"

	"github.com/wv/wv/cm/shm"
)

func init() {
	abstract := func(*testing.B) string { return fmt.Sprint("@wv-benchmarks/", os.Getpid()) }
	dataPaths = append(dataPaths, dataPath{"shm", shm.Driver{}, "unix", abstract})
}
