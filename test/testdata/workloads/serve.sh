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
