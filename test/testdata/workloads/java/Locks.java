import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.ReentrantLock;

// Two threads deadlock over a monitor and a ReentrantLock, and others wait in other ways.
public class Locks {
	static class Ledger {}
	static final Object ledger = new Ledger(), signal = new Object();
	static final ReentrantLock accounts = new ReentrantLock();
	static final CountDownLatch both = new CountDownLatch(2);

	interface Job { void run() throws Exception; }

	static Thread start(String name, Job job) {
		Thread thread = new Thread(() -> { try { job.run(); } catch (Exception e) { throw new Error(e); } }, name);
		thread.start();
		return thread;
	}

	static void transfer() throws Exception {
		synchronized (ledger) {
			both.countDown();
			both.await();
			accounts.lock();
		}
	}

	static void audit() throws Exception {
		accounts.lock();
		both.countDown();
		both.await();
		synchronized (ledger) { accounts.unlock(); }
	}

	public static void main(String[] arguments) throws Exception {
		Thread first = start("a transfer with a long name", Locks::transfer), second = start("аудит", Locks::audit);
		Thread third = start("listener", () -> { synchronized (signal) { signal.wait(); } });
		while (!accounts.hasQueuedThread(first) || second.getState() != Thread.State.BLOCKED || third.getState() != Thread.State.WAITING)
			Thread.sleep(10);
		Thread.sleep(200);
		new java.io.File("ready").createNewFile();
		Thread.sleep(100_000);
	}
}
