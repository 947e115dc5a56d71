# make help lists the targets.

export CGO_ENABLED := 0
# Property tests draw the same cases on every run.
export RAPID_SEED ?= 1

LINTER_VERSION := 2.12.2
DELVE_VERSION := v1.28.0
LINTER ?= bin/golangci-lint-$(LINTER_VERSION)
PAGE := runtime/internal/format/profile/page
DURATIONS := bin/guest-durations.txt
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: all bin/ktrace demo setup test test-everywhere unit test-short lint lint-page generate bench sweep harmless debuggers programs runtimes kubernetes kernel-lines compare-vmlinux dist clean help

all: bin/ktrace ## build bin/ktrace, a static executable

bin/ktrace:
	go build -trimpath -o $@ ./cmd/ktrace

demo: bin/ktrace ## trace the files that a command opens; needs only Go
	@command -v $(or $(SUDO),env) >/dev/null || { echo "tracing needs root, and there is no sudo: as root, run bin/ktrace tool opens --follow -c 'cat /etc/hostname'" >&2; exit 1; }
	$(SUDO) env LC_ALL=C bin/ktrace tool opens --follow -c 'cat /etc/hostname /no/such/file'

setup: ## install the packages that the tests need
	@scripts/setup test

test: setup ## run every test, in the QEMU guests too
	@mkdir -p bin && : >$(DURATIONS)
	KTRACE_TEST_DURATIONS="$(CURDIR)/$(DURATIONS)" go test -count=1 -timeout 3h $(TESTFLAGS) ./...

test-everywhere: ## run each test that any guest can run in all of them
	KTRACE_EVERYWHERE=1 $(MAKE) test

unit: ## run the packages' own tests, which need no root, no network and no guest
	go test -short $(TESTFLAGS) $$(go list ./... | grep -v '/ktrace/test$$')

test-short: setup ## run the tests that need no guest
	go test -count=1 -short $(TESTFLAGS) ./...

lint: $(LINTER) ## vet and lint, and check that arm64 builds
	go vet ./...
	$(LINTER) run
	GOARCH=arm64 go build -o /dev/null ./cmd/ktrace

lint-page: $(PAGE)/node_modules/.package-lock.json ## check the types and the style of the profile page's scripts; needs npm
	npm --prefix $(PAGE) run --silent check

$(PAGE)/node_modules/.package-lock.json: $(PAGE)/package-lock.json
	npm --prefix $(PAGE) ci --ignore-scripts --no-audit --no-fund

bin/golangci-lint-$(LINTER_VERSION):
	scripts/get-linter $(LINTER_VERSION) $@

generate: ## rebuild the built-in tools and the other generated files
	@scripts/setup compile
	go generate ./...

bench: bin/ktrace ## time ktrace against bpftrace, or PEER=PATH; ROWS picks rows
	@scripts/setup bench
	go build -o bin/bench ./test/bench
	$(SUDO) env KTRACE_VMLINUX="$(KTRACE_VMLINUX)" bin/bench -ktrace bin/ktrace -peer "$(PEER)" -rows "$(ROWS)"

programs: setup ## load 300 drawn programs in the 6.1 guest
	KTRACE_PROGRAMS=1 KTRACE_TEST_LOG=1 go test -count=1 -v -timeout 90m ./test -run TestPrograms

RUNTIMES := $(addprefix python=,3.9 3.10 3.11 3.12 3.13 3.14 3.15 3.13t 3.14t) openjdk=21 openjdk=25 \
	nodejs=22 nodejs=24 $(addprefix ruby=,3.2 3.3 3.4 4.0.5 4.0.6) php=8.5

runtimes: ## test mixed stacks on every version of each language's runtime; needs micromamba
	@scripts/setup ci
	KTRACE_RUNTIMES="$$(scripts/get-runtimes $(RUNTIMES))" go test -count=1 -timeout 30m ./test -run 'TestHost/_(python|java|node|ruby|php)$$'

kubernetes: bin/ktrace ## test ktrace kube on a cluster in the 6.12 guest; needs micromamba
	@scripts/setup ci
	test/kubernetes/run

kernel-lines: setup ## probe 300 lines and inlined functions of the 6.12 guest, and hold their values to perf's; downloads 1 GB
	@scripts/setup bench
	KTRACE_DEBUG_KERNEL="$$(scripts/get-vmlinux)" go test -count=1 -v -timeout 60m ./test -run TestLinesInVmlinux

sweep: setup ## put out(args) on every tracepoint and 500 functions of the 6.12 guest
	KTRACE_SWEEP=1 KTRACE_TEST_LOG=1 go test -count=1 -v -timeout 60m ./test -run TestSweep

harmless: ## hold the decoder to objdump on all of this machine's files, and probe every function of nine real programs
	@scripts/setup ci
	KTRACE_SWEEP_ROOTS="$${ROOTS:-/usr}" go test -count=1 -v -timeout 0 ./internal/binary/flow -run TestAgreesWithObjdump
	KTRACE_SWEEP=1 go test -count=1 -v -timeout 60m ./test -run TestEveryFunction

debuggers: ## hold values in real programs to gdb's and Delve's, and system calls to strace's
	@scripts/setup ci
	GOBIN="$(CURDIR)/bin" go install github.com/go-delve/delve/cmd/dlv@$(DELVE_VERSION)
	PATH="$(CURDIR)/bin:$$PATH" KTRACE_SWEEP=1 go test -count=1 -v -timeout 60m ./test -run TestAgreesWith

compare-vmlinux: setup ## check kernel symbols against Debian's debug vmlinux; downloads 1 GB
	scripts/compare-vmlinux

dist: ## build the .deb, the tarballs and the container image in dist/
	scripts/dist

clean: ## remove what the build made
	rm -rf bin dist $(PAGE)/node_modules

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 18
