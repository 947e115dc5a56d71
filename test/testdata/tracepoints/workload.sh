# Files, disks, network and memory, between the two writes that turn the kernel's own trace on and off.
echo 1 >"$INSTANCE/tracing_on"
mount -o loop,discard disk.img mnt
(
	cd mnt
	mkdir d && echo text >d/a && ln d/a d/b && ln -s a d/c && mv d/b d/e
	dd if=/dev/zero of=big bs=64k count=8 conv=fsync status=none
	dd if=/dev/zero of=direct bs=4k count=2 oflag=direct status=none
	fallocate -l 1M room && fallocate -p -o 4096 -l 8192 big && fallocate -z -o 0 -l 4096 big
	fallocate -c -o 65536 -l 4096 big && fallocate -i -o 65536 -l 4096 big && truncate -s 5000 big
	flock d/a true
	sync && echo 3 >/proc/sys/vm/drop_caches
	cat big d/a >/dev/null && rm -r d room && sync
	fstrim .
)
umount mnt
echo 1 >/proc/sys/vm/compact_memory
./traffic
ip link add near type veth peer name far && ip address add 10.9.0.1/24 dev near && ip link set far up && ip link set near up
echo lost >/dev/udp/10.9.0.2/9
ip link del near
mkdir /sys/fs/cgroup/workload && sh -c 'echo $$ >/sys/fs/cgroup/workload/cgroup.procs; echo 5 >/proc/self/oom_score_adj' && rmdir /sys/fs/cgroup/workload
timeout 0.1 sleep 5
echo 0 >"$INSTANCE/tracing_on"
