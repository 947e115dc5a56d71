let @small = lruhash(1000);

begin {
	print((@later[1], @self));           //> (0, 0)
	@later[1] = -5; @self = @self + 2;
	@n++; @n += 4; @n--; @n *= 3; @n |= 1;
	print((@n++, ++@n, @later[1]--, @later[1])); //> (13, 15, -5, -6)
	clear(@later); clear(@self); clear(@n);
	print((@n, has_key(@later, 1)));     //> (0, false)

	@c = count(); @c = count(); @s[1] = sum(-3); @s[1] = sum(1);
	@lo = min(-9); @lo = min(4); @hi = max((uint64)-1); @hi = max(1); @mean = avg(-7); @mean = avg(2);
	print((@c + 1, @s[1], @lo, @hi, @mean, @s[2])); //> (3, -2, -9, 18446744073709551615, -2, 0)
	clear(@c); clear(@s); clear(@lo); clear(@hi); clear(@mean);

	for ($i : 0..500) { @small[$i, "x"] = $i; }
	$sum = 0;
	for ($kv : @small) { $sum += $kv.0.0 + $kv.1; }
	print((len(@small), $sum));          //> (500, 249500)
	print((delete(@small, (3, "x")), delete(@small[3, "x"]), len(@small))); //> (true, false, 499)
	clear(@small);

	$name = "a name that is long enough to be kept under a digest, and not as itself";
	@long[$name, 1] = (1, $name); @long["short", 2] = (2, "b");
	for ($kv : @long) { if ($kv.0.1 == 2) { print($kv); } } //> ((short, 2), (2, b))
	let $found;
	print((find(@long, ($name, 1), $found), $found.1 == $name, delete(@long, ($name, 1)), len(@long))); //> (true, true, true, 1)
	@scalar = 1; delete(@scalar);
	@h = hist(-1); @h = hist(0); @h = hist(3);
	exit();
}
//> @h:
//> (..., 0)               1 |@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@|
//> [0]                    1 |@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@|
//> [1]                    0 |                                                    |
//> [2, 4)                 1 |@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@|
//> @long[short, 2]: (2, b)
