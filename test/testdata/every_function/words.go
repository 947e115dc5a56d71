// Words does some ordinary work in several goroutines, with a growing stack, a collection and a panic.
package main

import (
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"runtime"
	"sort"
	"strings"
	"sync"
)

func digest(n int) (text string) {
	defer func() { text += fmt.Sprint(recover()) }()
	words := regexp.MustCompile(`\w+`).FindAllString(strings.Repeat("to be or not ", n), -1)
	sort.Strings(words)
	hash := sha256.New()
	packer := gzip.NewWriter(hash)
	_ = json.NewEncoder(packer).Encode(map[string][]string{"words": words})
	_ = packer.Close()
	text = fmt.Sprintf("%x ", hash.Sum(nil))
	return text + words[20]
}

func main() {
	results := make([]string, 8)
	var work sync.WaitGroup
	for i := range results {
		work.Go(func() { results[i] = digest(3 * i) })
	}
	work.Wait()
	runtime.GC()
	fmt.Println(strings.Join(results, "\n"))
}
