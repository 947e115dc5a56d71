<?php
// The PHP program that the benchmark profiles, as busy.py is the Python one.

function traverse(int $depth): int
{
    return $depth < 2 ? strlen((string) $depth) : traverse($depth - 1) + traverse($depth - 2);
}

function now(): int
{
    $used = getrusage();
    return 1000 * (1000000 * ($used['ru_utime.tv_sec'] + $used['ru_stime.tv_sec']) + $used['ru_utime.tv_usec'] + $used['ru_stime.tv_usec']);
}

for ($times = []; count($times) < $argv[1];) {
    $start = now();
    traverse(29);
    $times[] = now() - $start;
}
file_put_contents($argv[2], count($times) . ' ' . intdiv(array_sum($times), count($times)) . ' ' . min($times) . "\n");
