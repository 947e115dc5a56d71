// What the tests of user probes look into. Nothing runs it.
#include <sys/sdt.h>

enum color { RED = -1, GREEN };
struct point {
	int x, y;
};
struct node {
	node *next;
	const char *name;
	unsigned kind : 3, flag : 1;
	color tint;
	short grid[2][3];
};
struct owner : point {
	~owner();
};
owner::~owner() {}

#define KEEP __attribute__((noinline, used))

extern "C" KEEP long walk(node *list, point at, double weight, int depth)
{
	DTRACE_PROBE2(shapes, step, list, depth);
	return at.x + depth * weight; // the test's line
}

namespace shapes {
KEEP int area(int side) { return side * side; }
KEEP int area(const point &corner) { return corner.x * corner.y; }
KEEP owner copy(owner from, int shift)
{
	from.x += shift;
	return from;
}
}

int main() {}
