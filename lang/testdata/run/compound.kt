begin {
	$a = (1, "a"); $a = (1000, "longer");
	$b = (3, $a, (true,), ());
	print($b);                                   //> (3, (1000, longer), (true), ())
	print(($b.1.1, $b[1][1 - 1], $a == (1000, "longer"), $a != (1000, "long"))); //> (longer, 1000, true, true)
	$swap = (1, 2); $swap = ($swap.1, $swap.0);
	print($swap);                                //> (2, 1)
	$r = (color = "green", size = 2);
	$r = (size = { print("first"); 300 }, color = { print("second"); "ultramarine" }); //> first
	                                             //> second
	print($r);                                   //> { .color = ultramarine, .size = 300 }
	print($r == (size = 300, color = "ultramarine")); //> true
	@m[$r] = $a;
	print(@m[(size = 300, color = "ultramarine")]); //> (1000, longer)
	print(@m[(size = 1, color = "none")]);       //> (0, )
	clear(@m);
	let $v = { let $w = 20; $w + 1 };
	$p = &$v;
	print((*$p, if ($v > 20) { "yes" } else { "no" })); //> (21, yes)
	@kept = 7; $q = &@kept; $name = (int8 *)(pid ? "ab" : "cd");
	print((1, 2, 3, 4, 5, 6));                   //> (1, 2, 3, 4, 5, 6)
	print((*$q, *$name)); clear(@kept);          //> (7, 97)
	let $like: typeof($a);
	print(($like, typeinfo($v).full_type, sizeof((int8)1), sizeof(int32[4]))); //> ((0, ), int64, 1, 16)
	exit();
}
