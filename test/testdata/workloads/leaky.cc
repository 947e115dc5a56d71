// leaky keeps memory from each form of new and from containers, and frees much more.
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#define FUNCTION extern "C" __attribute__((noipa)) void
struct alignas(128) Wide { char bytes[256]; };
struct Node { std::shared_ptr<Node> next; std::string name; };
void *volatile kept;

FUNCTION by_new(int i) { kept = new long(i); }
FUNCTION by_array(int i) { kept = new char[i + 1]; }
FUNCTION by_nothrow(int i) { kept = new (std::nothrow) int[i + 1]; }
FUNCTION by_aligned(int i) { kept = new Wide; }

FUNCTION by_cycle(int i)
{
	auto node = std::make_shared<Node>();
	node->next = node;
	node->name = std::string(40 + i, 'x');
}

FUNCTION by_map(int i)
{
	static auto *cache = new std::map<int, std::vector<int>>;
	(*cache)[i % 50].push_back(i);
}

FUNCTION scratch(int i)
{
	auto wide = std::make_unique<Wide>();
	std::vector<std::string> words(10, std::string(100, 'y'));
	try {
		throw std::runtime_error(words[0]);
	} catch (const std::exception &) {
	}
}

int main()
{
	for (int i = 0; i < 200; i++)
		scratch(i), by_new(i), by_array(i), by_nothrow(i), by_aligned(i), by_cycle(i), by_map(i);
}
