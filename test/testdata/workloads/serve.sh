# For scripts that look at a program which is running already. Each has a pid namespace of its own, so that ktrace sees no other process.
set -eu
if [ $$ != 1 ]; then
	exec unshare --pid --fork --kill-child --mount-proc bash "$0" "$@"
fi

# serve COMMAND... starts a program that creates the file "ready", and sets $served.
serve() {
	rm -f ready
	"$@" >served.log 2>&1 &
	served=$!
	until [ -e ready ]; do
		kill -0 $served || { cat served.log >&2; exit 1; }
		sleep 0.05
	done
}

# settle waits until no other thread is on its way into a wait.
settle() {
	local quiet=0
	for _ in $(seq 300); do
		sleep 0.1
		if cat /proc/[0-9]*/task/*/stat 2>/dev/null | grep -v '(cat)\|(grep)\|^1 ' | grep -q ') R '; then quiet=0; else quiet=$((quiet + 1)); fi
		[ $quiet -lt 3 ] || return 0
	done
}

# start_tracing OUTPUT ARGUMENT... starts ktrace, and waits until its probes are on. stop_tracing ends it.
start_tracing() {
	local output=$1
	shift
	rm -f "$output.log"
	ktrace "$@" >"$output" 2>"$output.log" &
	tracer=$!
	until grep -qs '^Attached\|"attached_probes"' "$output.log" "$output"; do
		kill -0 $tracer || { cat "$output.log" >&2; exit 1; }
		sleep 0.05
	done
}

stop_tracing() {
	kill $tracer
	wait $tracer
}
