// A program that does for one out(args) what the compiler's code does. Each
// struct named args_* serves as the signature of a site.

enum colour { RED, GREEN, BELOW = -2 };
struct node {
	int id;
	unsigned low : 3;
	int high : 5;
	enum colour colour;
	const char *name;
	struct node *next;
	union {
		long number;
		char *text;
	};
};
struct huge {
	char start[8];
	u64 rest[4000];
	int last;
};
struct sockaddr {
	u16 sa_family;
	char sa_data[14];
};

// clang describes a struct only by name if all that leads to it is a member.
struct node a_node;
struct huge a_huge;
struct sockaddr a_sockaddr;

struct args_node { struct node *node; } *args_node;
struct args_strings { const char *a, *b, *c; } *args_strings;
struct args_write { const void *buf; u64 count; } *args_write;
struct args_exec { char **argv, **envp; } *args_exec;
struct args_huge { struct huge *a, *b, *c; } *args_huge;
struct args_connect { struct sockaddr *counted; u64 addrlen; struct sockaddr *bare; } *args_connect;
typedef char __data_loc[0];
struct args_event { int id; __data_loc name; } *args_event;

typedef u64 kt_args_0_t;
struct record {
	u8 header[40];
	kt_args_0_t args;
} *record_type;

enum { CAPACITY = 24 << 10 };
u64 record[(CAPACITY + KT_CAPTURE_SLACK) / 8];
struct kt_capture_work work;
u64 path[2 + 32 / 8];

// The address of the arguments; or, if fd is set, that of the file is put in the first of them.
u64 address, fd, arguments[1];

KT_CONSTANT kt_offsetof__task_struct__files, kt_offsetof__files_struct__fdt, kt_offsetof__fdtable__fd, kt_offsetof__file__f_path;
KT_CONSTANT kt_offsetof__file__private_data, kt_offsetof__socket__sk;
enum { THE_FILE, ITS_SOCKET, ITS_DENTRY, THE_TASK };

SEC("raw_tp") int run(void *ctx)
{
	record[5] = address;
	if (fd) {
		u64 table = kt_kread(kt_kread(bpf_get_current_task() + kt_offsetof__task_struct__files) + kt_offsetof__files_struct__fdt);
		u64 file = kt_kread(kt_kread(table + kt_offsetof__fdtable__fd) + 8 * fd);
		kt_read_path(&work.path, (struct kt_blob *)path, 32, file + kt_offsetof__file__f_path, 0);
		arguments[0] = file;
		if (address == ITS_SOCKET)
			arguments[0] = kt_kread(kt_kread(file + kt_offsetof__file__private_data) + kt_offsetof__socket__sk);
		if (address == ITS_DENTRY)
			arguments[0] = kt_kread(file + kt_offsetof__file__f_path + kt_offsetof__path__dentry);
		if (address == THE_TASK)
			arguments[0] = bpf_get_current_task();
		record[5] = (u64)arguments;
	}
	return kt_capture(&work, record, CAPACITY, sizeof(struct record), 0, 0);
}

char capture_license[] SEC("license") = "Dual BSD/GPL";
