// The Node program that the benchmark profiles, as busy.py is the Python one.

/** @type {(depth: number) => number} */
const traverse = (depth) => (depth < 2 ? String(depth).length : traverse(depth - 1) + traverse(depth - 2));

const times = Array.from({ length: Number(process.argv[2]) }, () => {
	const start = process.cpuUsage();
	traverse(32);
	const { user, system } = process.cpuUsage(start);
	return 1000 * (user + system);
});
require("fs").writeFileSync(process.argv[3], `${times.length} ${times.reduce((a, b) => a + b) / times.length} ${Math.min(...times)}\n`);
