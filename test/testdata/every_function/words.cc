// Words does some ordinary work in two threads, with an exception that is caught.
#include <iostream>
#include <map>
#include <regex>
#include <sstream>
#include <thread>

static std::string count(int n)
{
	std::string text;
	std::map<std::string, int> counts;
	std::ostringstream out;
	for (int i = 0; i < n; i++)
		text += "to be or not to be ";
	std::regex word(R"(\w+)");
	for (std::sregex_iterator it(text.begin(), text.end(), word), end; it != end; ++it)
		counts[it->str()]++;
	try {
		out << counts.at("to") << ' ' << 1.0 / n;
	} catch (const std::out_of_range &error) {
		out << error.what();
	}
	return out.str();
}

int main()
{
	std::string theirs;
	std::thread other([&] { theirs = count(30); });
	other.join();
	std::cout << count(0) << '\n' << theirs << '\n';
}
