// Command called is called.c for a Go function. It takes the same arguments, and measures wall time.
package main

import (
	"fmt"
	"log"
	"os"
	"strconv"
	"time"
)

var total int

//go:noinline
func add(n int) int {
	total += n
	return total
}

//go:noinline
func small(n int) int { return add(n) + n }

func main() {
	const batch = 2000
	calls, err := strconv.Atoi(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	began, fastest := time.Now(), time.Hour
	for range calls / batch {
		start := time.Now()
		for n := range batch {
			small(n)
		}
		fastest = min(fastest, time.Since(start))
	}
	result := fmt.Sprintln(calls, float64(time.Since(began))/float64(calls), float64(fastest)/batch)
	if err := os.WriteFile(os.Args[3], []byte(result), 0o600); err != nil {
		log.Fatal(err)
	}
}
