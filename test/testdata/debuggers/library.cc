// Instantiates a wide part of the standard library, with its iterators, pairs, views and classes that are passed in memory.
#include <algorithm>
#include <deque>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <optional>
#include <regex>
#include <unordered_map>
#include <variant>

int main()
{
	std::string text = "to be or not to be, 42 times over";
	std::regex word("([a-z]+)|(\\d+)");
	std::map<std::string, int> counts;
	std::unordered_map<long, std::shared_ptr<std::string>> bySize;
	std::deque<std::variant<int, std::string_view>> seen;
	for (std::sregex_iterator i(text.begin(), text.end(), word), end; i != end; ++i) {
		counts[i->str()]++;
		bySize.emplace(i->length(), std::make_shared<std::string>(i->str()));
		seen.push_front(std::string_view(text).substr(i->position(), i->length()));
	}
	std::vector<std::pair<std::string, int>> rows(counts.begin(), counts.end());
	std::function<std::optional<int>(int)> weigh = [](int n) { return n > 1 ? std::optional(n) : std::nullopt; };
	std::stable_sort(rows.begin(), rows.end(), [&](auto &a, auto &b) { return weigh(a.second) > weigh(b.second); });
	std::cout << rows[0].first << bySize.size() << seen.size() << std::regex_replace(text, word, "<$&>") << '\n';
}
