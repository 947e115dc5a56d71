// parked COUNT has so many goroutines wait for a channel, and then writes a byte.
package main

import (
	"os"
	"strconv"
	"time"
)

func main() {
	count, _ := strconv.Atoi(os.Args[1])
	never := make(chan int)
	for range count {
		go func() { <-never }()
	}
	time.Sleep(500 * time.Millisecond)
	os.Stdout.WriteString("\n")
	time.Sleep(time.Hour)
}
