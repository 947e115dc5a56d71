"""This is planted.c in Python. Its hops are a queue, a pair of pipes and a socket to another process."""
import os, queue, socket, sys, threading, time

PLANTED = 0.04
hog = os.open(sys.argv[1], os.O_WRONLY)
lock, hold, held = threading.Lock(), threading.Semaphore(0), threading.Semaphore(0)


def planted_sleep():
    time.sleep(PLANTED)


def planted_lock():
    time.sleep(PLANTED)


def planted_busy():
    end = time.monotonic() + PLANTED
    while time.monotonic() < end:
        pass


def planted_disk():
    fd, end = os.open("py.data", os.O_CREAT | os.O_WRONLY | os.O_DSYNC), time.monotonic() + PLANTED
    while time.monotonic() < end:
        os.write(fd, b"x")
    os.close(fd)


def planted_starved():
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {os.cpu_count() - 1})
    os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
    end = time.monotonic() + PLANTED
    os.write(hog, b"x")
    while time.monotonic() < end:
        pass
    os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 0)
    os.sched_setaffinity(0, cpus)


def contend():
    hold.release()
    held.acquire()
    with lock:
        pass


def holder():
    while hold.acquire():
        with lock:
            held.release()
            planted_lock()


CAUSES = {b"sleep": planted_sleep, b"busy": planted_busy, b"disk": planted_disk, b"starved": planted_starved, b"lock": contend}
jobs, done, down, up, (near, far) = queue.Queue(), queue.Queue(), os.pipe(), os.pipe(), socket.socketpair()


def first():
    for cause, hops in iter(jobs.get, None):
        if hops == b"1":
            CAUSES[cause]()
        else:
            os.write(down[1], cause + b" " + hops)
            os.read(up[0], 1)
        done.put(True)


def second():
    while True:
        cause, hops = os.read(down[0], 99).split()
        if hops == b"2":
            CAUSES[cause]()
        else:
            near.send(cause)
            near.recv(1)
        os.write(up[1], b"x")


is_third = os.fork() == 0
threading.Thread(target=holder).start()
while is_third:
    CAUSES[far.recv(99)]()
    far.send(b"x")
threading.Thread(target=first).start()
threading.Thread(target=second).start()
listener = socket.create_server(("127.0.0.1", 0))
with open("port", "w") as port:
    print(listener.getsockname()[1], file=port)
os.rename("port", "ready")
while True:
    with listener.accept()[0] as client:
        while text := client.recv(999):
            jobs.put(text.split()[1].split(b"/")[2:4])
            done.get()
            client.send(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
