package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// growScrape gives the time of a scrape while the workload runs, and the share of its calls that the map then lacks.
func growScrape(b *bench, scale int) ([]float64, error) {
	series := 1000 * scale
	spare, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	address := spare.Addr().String()
	if err := spare.Close(); err != nil {
		return nil, err
	}

	var times []float64
	var scraper sync.WaitGroup
	ctx, stop := context.WithCancel(context.Background())
	scraper.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			start := time.Now()
			page := scrape(address)
			if took := time.Since(start); bytes.Count(page, []byte("\nktrace_calls_total{")) == series {
				times = append(times, float64(took))
			}
		}
	})
	o, err := b.run(b.ktrace, job{
		args: []string{"--listen", address}, script: onWrite + "{ @calls[args->pos] = count() }",
		load: load{mode: "write", calls: 3_000_000, kinds: series},
	})
	stop()
	scraper.Wait()
	if err == nil && len(times) == 0 {
		err = errors.New("no scrape had all the series")
	}
	if err != nil {
		return nil, err
	}
	counted := -1.0 // the call from site_000
	err = b.eachLine(func(line []byte) {
		_, number, _ := bytes.Cut(line, []byte("]: "))
		count, _ := strconv.Atoi(string(number)) // other lines count nothing
		counted += float64(count)
	})
	return []float64{quantile(times, 0.5), 1 - counted/o.calls}, err
}

// scrape gives nothing before the tracer listens, and after it has ended.
func scrape(address string) []byte {
	response, err := http.Get("http://" + address + "/metrics")
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body)
	return page
}
