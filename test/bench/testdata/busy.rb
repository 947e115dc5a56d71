# The Ruby program that the benchmark profiles, as busy.py is the Python one.

def traverse(depth) = depth < 2 ? depth.to_s.size : traverse(depth - 1) + traverse(depth - 2)

def now = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :nanosecond)

times = Array.new(Integer(ARGV[0])) do
  start = now
  traverse(28)
  now - start
end
File.write(ARGV[1], "#{times.size} #{times.sum / times.size} #{times.min}\n")
