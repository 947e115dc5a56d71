# Takes stacks in places that are hard to follow. For each it prints what caller_locations
# finds, innermost first, and then calls getppid on the same line for a probe to do the same.
# With the argument "block", it instead leaves some threads blocked, and prints their stacks.

$stdout.sync = true

# Ruby's own methods get their caller's place, which some versions give them anyway. From 3.4 on a label has a class.
def describe(locations)
  place = nil
  locations.reverse.map do |l|
    place = "#{l.path}:#{l.lineno}" if l.lineno > 0 && !l.path.start_with?("<internal:")
    "#{l.label.sub(/[A-Z][\w:]*[#.]/, "")}@#{place}"
  end.reverse.join(" ")
end

def witness = (puts("ppid@#{__FILE__}:#{__LINE__} #{describe(caller_locations(0))}"); Process.ppid)

class Shop
  include Comparable
  witness

  def initialize = witness
  def <=>(other) = witness * 0
  def method_missing(name) = witness
  def each = yield(1)
  define_method(:defined) { witness }
  alias_method :aliased, :defined
end

def through_c
  [1].each { 1.times { { a: 1 }.each_pair { witness } } }
  "a".gsub(/a/) { witness }
  Shop.new < Shop.allocate
  shop = Shop.allocate.extend(Enumerable)
  shop.each_slice(1).map { witness }
  %i[missing defined aliased].each { |name| shop.public_send(name) }
  [1].collect(&->(_) { witness })
  catch(:out) { loop { throw :out, witness } }
end

def clauses
  raise "up"
rescue RuntimeError
  begin
    Integer("no")
  ensure
    witness
  end rescue witness
end

def evaluated
  eval("\n\nwitness", binding, "evaluated.rb", 10)
  [1].each { eval("eval('witness; [1].each { witness }')") }
  Shop.class_eval("witness")
  File.write("loaded.rb", "\nmodule Loaded\n  witness\nend\n")
  load "./loaded.rb"
end

def threads
  Array.new(3) { |n| Thread.new { sleep 0.01 * n; $lock.synchronize { witness } } }.each(&:join)
  Thread.new { witness }.join
end

def fibers
  fiber = Fiber.new { witness; Fiber.yield; [1].each { witness } }
  2.times { fiber.resume; witness }
  Enumerator.new { |out| out << witness }.next
end

def forked = Process.wait(fork { witness; Thread.new { witness }.join; exit! })

def long_and_wide
  name = "größe_#{"x" * 300}"
  lines = Array.new(900) { |i| i % 97 == 3 ? "witness" : "a = [#{i}].size" }
  eval("def #{name}\n#{lines.join("\n")}\nend", binding, "#{"folder/" * 60}文.rb")
  send(name)
end

def deep(n) = n.zero? ? witness : deep(n - 1)

# Each method takes the place of one that has been freed, and its names move.
def collected
  30.times do |i|
    eval("#{"\n" * i}def passing_#{i} = (GC.compact if #{i % 10 == 0}; witness)", binding, "passing_#{i}.rb")
    send("passing_#{i}")
    Object.remove_method("passing_#{i}")
    GC.start
  end
end

# A JIT compiles these, and then has to give its code up while that runs.
def hot(n, &block) = [n].each { |x| warm(x + STEP, &block) }
def warm(n) = n % 20 == 0 ? yield(n) : n

def compiled
  Object.const_set(:STEP, 0)
  100.times { |i| hot(i) { witness } }
  hot(20) { Object.send(:remove_const, :STEP); Object.const_set(:STEP, 20.0); witness }
  hot(20) { TracePoint.new(:line) {}.enable { witness } }
  60.times { |i| hot(i) { witness } }
end

def block
  queue = Queue.new
  100.times { |i| warm(i) {} }
  blocked = [
    Thread.new { warm(0) { [1].each { queue.pop } } },
    Thread.new { Fiber.new { warm(0) { sleep } }.resume },
    Thread.new { raise "up" rescue IO.pipe.then { |from, to| from.read } },
  ]
  Thread.pass until blocked.all?(&:stop?)
  File.write("blocked", blocked.map { |thread| "#{describe(thread.backtrace_locations)}\n" }.sort.join)
  File.write("ready", "")
  sleep
end

$lock = Mutex.new
Warning[:experimental] = false
(ARGV.empty? ? %w[witness through_c clauses evaluated threads fibers forked long_and_wide collected compiled] : ARGV).each { |name| send(name) }
deep(100)
