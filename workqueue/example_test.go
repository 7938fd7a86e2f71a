package workqueue_test

import (
	"context"
	"fmt"

	"github.com/wv/wv/workqueue"
)

func Example() {
	q := workqueue.New(4)
	defer q.Close()

	var device struct {
		owner       workqueue.Owner
		open, start workqueue.Work
	}
	device.owner.Queue = q
	device.open.Func = func() { fmt.Println("open") }
	device.start.Func = func() { fmt.Println("start") }

	device.owner.Insert(&device.open)
	device.owner.Insert(&device.start)
	if err := device.owner.Flush(context.Background()); err == nil {
		fmt.Println("safe to destroy")
	}
	// Output:
	// open
	// start
	// safe to destroy
}
