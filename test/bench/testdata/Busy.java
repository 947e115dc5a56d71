import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.LongStream;

// The Java program that the benchmark profiles, as busy.py is the Python one.
public class Busy {
	static int traverse(int depth) {
		return depth < 2 ? Integer.toString(depth).length() : traverse(depth - 1) + traverse(depth - 2);
	}

	static long batch() {
		long start = ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
		return traverse(34) == 0 ? 0 : ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() - start;
	}

	public static void main(String[] arguments) throws Exception {
		var times = LongStream.generate(Busy::batch).limit(Long.parseLong(arguments[0])).summaryStatistics();
		Files.writeString(Path.of(arguments[1]), times.getCount() + " " + (long) times.getAverage() + " " + times.getMin() + "\n");
	}
}
