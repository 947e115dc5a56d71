<?php
// Takes stacks in places that are hard to follow. For each it adds to the file $WANT what debug_backtrace finds,
// innermost first, and then on the same line calls chdir, which every build has, for a probe to do the same.
// With $BLOCK set, it takes one stack, and sleeps there.

// describe writes a stack on one line. Each of PHP's entries has a function, and the place that has called it.
function describe(): void
{
    $frames = [getenv('BLOCK') ? 'sleep@:0' : 'chdir@:0'];
    $entries = debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS);
    foreach ($entries as $i => $call) {
        $caller = $entries[$i + 1] ?? null;
        if ($caller === null && !isset($call['file'])) {
            break; // as the request shuts down, nothing calls a function
        }
        $name = $caller['function'] ?? 'require';
        $name = in_array($name, ['require', 'include', 'eval']) ? '{main}' : $name;
        $class = isset($caller['class']) ? explode("\0", $caller['class'])[0] . '::' : '';
        $frames[] = $class . $name . '@' . ($call['file'] ?? '') . ':' . ($call['line'] ?? 0);
    }
    file_put_contents(getenv('WANT'), implode(' ', $frames) . "\n", FILE_APPEND);
}

function witness(): int
{
    describe(); getenv('BLOCK') ? touch('ready') && sleep(600) : chdir('.');
    return 0;
}

trait Selling
{
    public function sell() { return witness(); }
}

class Shop
{
    use Selling;

    public function __construct() { witness(); }
    public function __destruct() { witness(); }
    public function __call($name, $arguments) { return witness(); }
    public function __get($name) { return witness(); }
    public function __toString() { return (string) witness(); }
    public static function handleOrder() { return (fn () => witness())(); }
    public function load(string $file) { return require $file; }
}

class Café extends Shop
{
}

function classes()
{
    $shop = new Café();
    $shop->sell();
    $shop->missing();
    $shop->absent;
    Café::handleOrder();
    (new class { public function run() { witness(); } })->run();
}

function through_c()
{
    array_map(fn () => witness(), [1]);
    array_map('array_map', ['witness'], [[1]]);
    $pair = [1, 2];
    usort($pair, function () {
        // This is destroyed once the closure has no frame, and the VM has not yet returned to usort.
        $local = new Shop();
        return 0;
    });
    (new ReflectionMethod('Shop', 'handleOrder'))->invoke(null);
    // From 8.4 on, this call has no frame.
    $shop = new Shop();
    implode(',', [$shop, $shop]);
}

function delegate(int $depth)
{
    if ($depth > 0) {
        yield from relay($depth - 1);
    } else {
        yield witness();
        yield witness();
    }
}

function relay(int $depth)
{
    yield from delegate($depth);
}

function generators()
{
    foreach ([0, 1, 3] as $depth) {
        foreach (delegate($depth) as $_) {
        }
    }
    iterator_to_array(relay(0));
}

function fibers()
{
    $fiber = new Fiber(function () {
        witness();
        Fiber::suspend();
        (new Fiber(fn () => array_map('witness', [1])))->start();
    });
    $fiber->start();
    witness();
    $fiber->resume();
}

function thrown()
{
    try {
        (function () {
            $local = new Shop();
            throw new Exception();
        })();
    } catch (Exception) {
        set_error_handler(fn () => witness());
        trigger_error('a notice');
    }
}

// Each function is freed before the next, which takes its address.
function reused()
{
    for ($i = 0; $i < 30; $i++) {
        eval(str_repeat("\n", $i % 7) . '(function () { witness(); })();');
        gc_collect_cycles();
    }
}

// The collector calls destructors, from 8.4 on in a fiber of its own.
function collected()
{
    $collect = function () {
        $cycle = (object) ['shop' => new Shop()];
        $cycle->self = $cycle;
        unset($cycle);
        gc_collect_cycles();
    };
    $collect();
    (new Fiber($collect))->start();
}

function included()
{
    (new Shop())->load(__DIR__ . '/included.php');
}

function deep(int $depth = 60)
{
    return $depth ? deep($depth - 1) : witness();
}

// A JIT compiles this for integers, and then has to leave its code.
function hot()
{
    $add = fn ($sum, $i) => $sum + ($i % 500 ? $i : witness());
    for ($sum = 0, $i = 0; $i < 4000; $i++) {
        $sum = $add($i == 3000 ? 0.5 : $sum, $i);
    }
}

class Nest
{
    public function __toString() { return implode(iterator_to_array(relay(2))); }
    public function __destruct() { array_map(fn () => implode(',', [$this, $this]), [1]); }
}

if (getenv('BLOCK')) {
    (new Fiber(function () {
        $local = new Nest();
        throw new Exception();
    }))->start();
}
register_shutdown_function('witness');
foreach (['witness', 'classes', 'through_c', 'generators', 'fibers', 'thrown', 'reused', 'collected', 'included', 'deep', 'hot'] as $scene) {
    $scene();
}
