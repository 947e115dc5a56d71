// Spends its time in calls and returns, through an interface and in the JVM's stubs, and always by main, a, b and c.
public class Chain {
	interface Step { int b(int n); }
	static class One implements Step { public int b(int n) { return c(n) + 1; } }
	static class Two implements Step { public int b(int n) { long x = n, y = c(n); return (int) (x + y); } }
	static class Three implements Step { public synchronized int b(int n) { return c(n) + c(n + 1); } }

	static final Step[] steps = {new One(), new Two(), new Three()};
	static final int[] from = new int[64], to = new int[64];
	static volatile int sink;

	static int c(int n) {
		if (n % 4 == 0)
			System.arraycopy(from, 0, to, 0, n & 63);
		return n * 31;
	}

	static int a(int n) { return steps[n % 3].b(n) + 1; }

	public static void main(String[] arguments) throws Exception {
		Thread.sleep(200);
		for (long end = System.nanoTime() + 500_000_000; System.nanoTime() < end; )
			for (int i = 0; i < 10_000; i++)
				sink = a(i);
	}
}
