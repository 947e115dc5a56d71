#define TWICE(x) ((x) * 2)
#if defined(BPFTRACE_HAVE_BTF) && TWICE(2) == 4
#define WHO "btf"
#else
#define WHO "headers"
#endif

macro one() { 1 }
macro add(x, y) { x + y }
macro bump($v, @m) { $v += 1; @m += 1; }
macro thrice(x) { x; x; x; }
macro hygienic() { $a = 99; $a }
macro kind($v) { "variable" }
macro kind(@m) { "map" }
macro kind(x) { "value" }
macro sum_to(n) { if comptime (n == 0) { 0 } else { n + sum_to(n - 1) } }

begin {
	print((WHO, TWICE(1 + 2)));            //> (btf, 6)
	$a = 10; @b = 5;
	bump($a, @b);
	print((one, add($a, one()), @b, hygienic(), $a, sum_to(4))); //> (1, 12, 6, 99, 11, 10)
	print((kind($a), kind(@b), kind(1)));  //> (variable, map, value)
	thrice({ printf("x") });
	unroll(2) { $a++; printf("%d", $a); }
	printf("\n");                          //> xxx1213
	clear(@b);

	$total = 0;
	for ($i : -2..$a) {
		if ($i == 0) { continue; }
		if $i > 3 { break }
		for $j : 0..3 { for ($k : 0..2) { $total += $i; } }
		$a--;
	}
	print(($total, $a));                   //> (18, 8)
	for ($i : 5..2) { print("never"); }
	$n = 0;
	while ($n < 100000) { $n++; }
	print($n);                             //> 100000

	$late = 1;
	if comptime (typeinfo($late).full_type == "uint64") { @typed = 1; } else { @typed = "string"; }
	$late = (uint64)2;
	print(@typed + 1);                     //> 2
	clear(@typed);

	for ($i : 0..10) { for ($j : 0..10) { if ($i * $j == 6) { print(($i, $j)); return; } } } //> (1, 6)
	print("never");
}
begin {
	if (pid) { $both = "one"; $n = 1; } else if (tid) { return; } else { $both = "another"; $n = 2; }
	if (pid) { $apart = 1; print($apart); } else { $apart = "other"; } //> 1
	$n += 1;
	print(($both, $n));                                                //> (one, 2)
}
// Statements beside nested loops are functions of their own, and their jumps still reach the loop or the block.
begin {
	$log = 0;
	for ($i : 1..9) {
		if ($i == 2) { continue }
		if (strlen(comm) > 0) { for ($j : 0..2) { $log = $log * 10 + $i } } else { $log = 0 }
		if ($i == 3) { break }
	}
	print($log); //> 1133
	for ($i : 0..3) {
		if ($i == 0) { for ($j : 0..2) { $log++ } } else { print(($i, $log)); return } //> (1, 1135)
	}
	print("never");
}
begin {
	if (ncpus > 0) { print("left"); return } //> left
	for ($i : 0..2) { for ($j : 0..2) { print("never") } }
}
begin < print("second block"); exit() > //> second block
begin { print("never") }
end<print(2 > 1)>                          //> true
