import java.lang.StackWalker.Option;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;
import java.util.List;
import java.util.function.IntConsumer;
import java.util.stream.Collectors;

// Prints the JVM's own account of the stack at each of its calls of getppid.
public class Witness {
	static final StringBuilder seen = new StringBuilder();
	static volatile int sink;

	static native void through(Runnable callee);

	// The C side calls note, and then getppid, so both have the same frames beneath them.
	static native void witness();

	static void note() {
		seen.append(StackWalker.getInstance(Option.SHOW_HIDDEN_FRAMES).<String>walk(frames -> frames.skip(1).map(f ->
			f.getClassName().replaceAll("/0x.*", "") + "." + f.getMethodName() + "@" + (f.getFileName() == null ? "" : f.getFileName()) + ":" + Math.max(f.getLineNumber(), 0)
		).collect(Collectors.joining(" ")))).append('\n');
	}

	interface Shape { int area(int n); }
	record Square() implements Shape { public int area(int n) { return leaf(n) * n; } }
	record Circle() implements Shape { public int area(int n) { return leaf(n) * 3; } }
	record Spoiler() implements Shape { public int area(int n) { return leaf(0); } }

	static int leaf(int n) {
		if (n % 4096 == 0)
			witness();
		return n + 1;
	}

	static synchronized int middle(Shape shape, int n) {
		return shape.area(n)
			+ shape.area(n + 1);
	}

	// It goes through every tier, with inlining and a replacement on the stack.
	static void hot(Shape shape) {
		for (int i = 0; i < 150_000; i++)
			sink = middle(shape, i);
	}

	static class Base { int value() { return 1; } }
	static class Late extends Base { int value() { return 2; } }
	static Base base = new Base();

	// Loading Late deoptimises this while it is on the stack.
	static int outdated(int n, Runnable inside) {
		int before = base.value();
		inside.run();
		return before + base.value() + n;
	}

	static void deoptimise() {
		Runnable[] idle = {() -> {}, () -> sink++, () -> sink--};
		for (int i = 0; i < 300_000; i++)
			sink = outdated(i, idle[i % 3]);
		outdated(0, () -> {
			witness();
			base = new Late();
			witness();
			System.gc();
			witness();
		});
	}

	// Each class is unloaded before the next, which has the same shape, takes its memory.
	static void unload() throws Exception {
		for (int i = 0; i < 12; i++) {
			try (var loader = new URLClassLoader(new URL[] {Path.of("plugins").toUri().toURL()})) {
				var plugin = (IntConsumer) loader.loadClass("Plugin" + i % 4).getConstructor().newInstance();
				for (int n = 0; n < 20_000; n++)
					plugin.accept(n);
			}
			System.gc();
		}
	}

	public static void call(int n) { leaf(n); }

	static void größe𝔘(int depth) {
		if (depth == 0)
			witness();
		else
			größe𝔘(depth - 1);
	}

	public static void main(String[] arguments) throws Throwable {
		System.load(Path.of("libwitness.so").toAbsolutePath().toString());
		// The trace starts with the process, and needs a moment for the tables of its libraries.
		while (!Path.of("go").toFile().exists())
			through(null);
		größe𝔘(100);
		through(() -> through(Witness::witness));
		List.of(1).forEach(n -> witness());
		Witness.class.getMethod("call", int.class).invoke(null, 0);
		MethodHandles.lookup().findStatic(Witness.class, "call", MethodType.methodType(void.class, int.class)).invokeExact(0);
		Thread other = new Thread(() -> hot(new Square()));
		other.start();
		other.join();
		for (Shape shape : List.of(new Square(), new Circle()))
			hot(shape);
		middle(new Spoiler(), 1);
		deoptimise();
		unload();
		System.out.print(seen);
	}
}
