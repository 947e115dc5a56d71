# versions.sh PROGRAM lists the system's copy of a program, and those in $KTRACE_RUNTIMES.
for folder in /usr/bin ${KTRACE_RUNTIMES:-}; do
	[ ! -x "$folder/$1" ] || echo "$folder/$1"
done
