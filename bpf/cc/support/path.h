#include "counters.h"

// The path of a file, as d_path gives it. The kernel's own helper is allowed in
// only a few functions, so this walks up the dentries and mounts itself, and
// writes each name in front of the last.

KT_CONSTANT kt_offsetof__task_struct__fs, kt_offsetof__fs_struct__root, kt_offsetof__path__mnt, kt_offsetof__path__dentry;
KT_CONSTANT kt_offsetof__vfsmount__mnt_root, kt_offsetof__mount__mnt, kt_offsetof__mount__mnt_parent, kt_offsetof__mount__mnt_mountpoint;
KT_CONSTANT kt_offsetof__dentry__d_parent, kt_offsetof__dentry__d_name__name, kt_offsetof__dentry__d_name__hash_len;
KT_CONSTANT kt_offsetof__dentry__d_hash__pprev, kt_offsetof__dentry__d_sb, kt_offsetof__dentry__d_inode;
KT_CONSTANT kt_offsetof__super_block__s_magic, kt_offsetof__inode__i_ino;

KT_HELPER(165, long, kt_path_snprintf, void *dst, u32 size, const char *format, u64 *values, u32 values_size);

enum { KT_PATH_MAX = 4096, KT_NAME_MAX = 255 };

struct kt_path_work {
	u64 mount, dentry; // where the walk has got to; it is over when dentry is 0
	u64 root_mount, root_dentry;
	u64 value;
	u32 start, end; // the part of text that holds the path
	u32 mark, unused;
	u8 text[KT_PATH_MAX + KT_NAME_MAX + 9];
};

// kt_path_name_pseudo names a file that is in no directory, such as a pipe.
KT_INLINE void kt_path_name_pseudo(struct kt_path_work *work, u64 dentry)
{
	enum { PIPEFS = 0x50495045, SOCKFS = 0x534f434b, NSFS = 0x6e736673, ANON_INODEFS = 0x09041934 };
	static const char pipe[] = "pipe:[%lu]", socket[] = "socket:[%lu]", space[] = "ns:[%lu]";
	static const char anonymous[] = "anon_inode:%pks", other[] = "/%pks (deleted)";

	u64 magic = kt_kread(kt_kread(dentry + kt_offsetof__dentry__d_sb) + kt_offsetof__super_block__s_magic);
	const char *format;
	if (magic == PIPEFS || magic == SOCKFS || magic == NSFS) {
		format = magic == PIPEFS ? pipe : magic == SOCKFS ? socket : space;
		work->value = kt_kread(kt_kread(dentry + kt_offsetof__dentry__d_inode) + kt_offsetof__inode__i_ino);
	} else {
		format = magic == ANON_INODEFS ? anonymous : other;
		work->value = kt_kread(dentry + kt_offsetof__dentry__d_name__name);
	}
	long size = kt_path_snprintf(work->text, KT_PATH_MAX, format, &work->value, sizeof(work->value));
	work->start = 0;
	work->end = size > 0 ? size - 1 : 0;
	work->dentry = 0;
}

// kt_path_begin starts a walk. With no mount, the path is that within the dentry's file system.
KT_INLINE void kt_path_begin(struct kt_path_work *work, u64 mount, u64 dentry)
{
	work->mount = mount;
	work->dentry = dentry;
	work->start = work->end = KT_PATH_MAX;
	work->mark = KT_WHOLE;

	u64 root = kt_kread(bpf_get_current_task() + kt_offsetof__task_struct__fs) + kt_offsetof__fs_struct__root;
	work->root_mount = kt_kread(root + kt_offsetof__path__mnt);
	work->root_dentry = kt_kread(root + kt_offsetof__path__dentry);

	u64 parent = kt_kread(dentry + kt_offsetof__dentry__d_parent);
	if (!parent) {
		work->mark = KT_FAULT;
		work->dentry = 0;
	} else if (!mount) {
		return;
	} else if (parent == dentry) {
		if (dentry != kt_kread(mount + kt_offsetof__vfsmount__mnt_root))
			kt_path_name_pseudo(work, dentry);
	} else if (!kt_kread(dentry + kt_offsetof__dentry__d_hash__pprev)) {
		__builtin_memcpy(work->text + KT_PATH_MAX - 10, " (deleted)", 10);
		work->start = KT_PATH_MAX - 10;
	}
}

// kt_path_step goes up one directory or mount, and reports whether there is more to do.
KT_INLINE bool kt_path_step(struct kt_path_work *work)
{
	u64 dentry = work->dentry, mount = work->mount;
	if (!dentry)
		return 0;
	if (dentry == work->root_dentry && mount == work->root_mount)
		goto top;
	if (dentry == kt_kread(mount + kt_offsetof__vfsmount__mnt_root)) {
		mount -= kt_offsetof__mount__mnt;
		u64 above = kt_kread(mount + kt_offsetof__mount__mnt_parent);
		if (above == mount)
			goto top;
		work->dentry = kt_kread(mount + kt_offsetof__mount__mnt_mountpoint);
		work->mount = above + kt_offsetof__mount__mnt;
		return 1;
	}
	work->dentry = kt_kread(dentry + kt_offsetof__dentry__d_parent);
	if (work->dentry == dentry)
		goto top;

	u64 length = kt_kread(dentry + kt_offsetof__dentry__d_name__hash_len) >> 32;
	u64 start = work->start - length - 1;
	KT_PIN(length);
	KT_PIN(start);
	if (!work->dentry || length > KT_NAME_MAX || start >= KT_PATH_MAX) {
		work->mark = KT_CUT;
		return 0;
	}
	work->start = start;
	work->text[start] = '/';
	bpf_probe_read_kernel(work->text + start + 1, length, kt_kread(dentry + kt_offsetof__dentry__d_name__name));
	return 1;
top:
	if (work->start == KT_PATH_MAX) {
		work->start = KT_PATH_MAX - 1;
		work->text[KT_PATH_MAX - 1] = '/';
	}
	return 0;
}

// kt_path_end returns the address of the path's last length bytes.
KT_INLINE u64 kt_path_end(struct kt_path_work *work, u64 length)
{
	return (u64)work->text + (work->end & (2 * KT_PATH_MAX - 1)) - length;
}

KT_STATIC long kt_path_walk(u32 index, struct kt_path_work **work)
{
	return !kt_path_step(*work);
}

// kt_path_digest folds the next byte of the path into its mark.
KT_STATIC long kt_path_digest(u32 index, struct kt_path_work **state)
{
	struct kt_path_work *work = *state;
	work->mark = ((work->mark ^ work->text[(work->start + index) & (KT_PATH_MAX - 1)]) * 16777619);
	return 0;
}

KT_CONSTANT kt_offsetof__task_struct__files, kt_offsetof__files_struct__fdt, kt_offsetof__fdtable__fd, kt_offsetof__fdtable__max_fds;
KT_CONSTANT kt_offsetof__file__f_path, kt_offsetof__fs_struct__pwd;

// kt_path_of_number gives the struct path of an open descriptor, and any other number as it is. No address in the kernel is an int.
KT_INLINE u64 kt_path_of_number(u64 number)
{
	const s32 at_fdcwd = -100;
	u64 task = bpf_get_current_task();
	if (number >> 32 && number != (u64)(s32)number)
		return number;
	if ((s32)number == at_fdcwd)
		return kt_kread(task + kt_offsetof__task_struct__fs) + kt_offsetof__fs_struct__pwd;
	u64 table = kt_kread(kt_kread(task + kt_offsetof__task_struct__files) + kt_offsetof__files_struct__fdt);
	u64 file = number < (u32)kt_kread(table + kt_offsetof__fdtable__max_fds) ? kt_kread(kt_kread(table + kt_offsetof__fdtable__fd) + 8 * number) : 0;
	return file ? file + kt_offsetof__file__f_path : number;
}

// kt_read_path makes a string blob of the struct path at an address. One that is too long loses its start.
KT_INLINE void kt_read_path(struct kt_path_work *work, struct kt_blob *dst, u32 capacity, u64 path, u32 faults)
{
	struct kt_path_work *state = work;
	kt_path_begin(work, kt_kread(path + kt_offsetof__path__mnt), kt_kread(path + kt_offsetof__path__dentry));
	bpf_loop(KT_PATH_MAX, kt_path_walk, &state, 0);

	dst->length = 0;
	dst->words[0] = dst->words[1] = 0;
	if (work->mark == KT_FAULT) {
		kt_count(faults);
		dst->mark = KT_FAULT;
		dst->words[1] = path;
		return;
	}
	u64 length = work->end - work->start;
	if (length >= capacity) {
		bpf_loop(length - capacity + 1, kt_path_digest, &state, 0);
		work->mark |= KT_CUT;
	}
	KT_PIN(length);
	if (length >= capacity)
		length = capacity - 1;
	dst->length = length;
	dst->mark = work->mark;
	dst->words[length / 8] = 0;
	bpf_probe_read_kernel(dst->words, length, kt_path_end(work, length));
}
