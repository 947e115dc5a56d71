begin {
	print((0x10, 010, 2e3, 1_000_000, 123UL, 1m, 2us));           //> (16, 8, 2000, 1000000, 123, 60000000000, 2000)
	$a = -7; $b = 2; $u = (uint64)-1;
	print(($a / $b, $a % $b, 7 / -$b, -$a % -$b, $a >> 1));       //> (-3, -1, -3, 1, -4)
	print(($u / $b, $u >> 60, $u > $a, $a < $u, $u == -1));       //> (9223372036854775807, 15, true, true, true)
	print((1 << 63, 9223372036854775807 + 1, -9223372036854775808)); //> (9223372036854775808, 9223372036854775808, -9223372036854775808)
	print(((uint8)300, (int8)200, (uint16)$a, (int64)(uint32)$a)); //> (44, -56, 65529, 4294967289)
	print(((uint64)1 - (uint64)2, ~(uint8)$b, ~$b, !$b, -$a));    //> (-1, 253, -3, false, 7)
	$small = 100; $small = $small + $small;
	$wide = 1; $wide = (uint64)18446744073709551615;
	print(($small, $wide, sizeof($small), sizeof($b)));           //> (200, 18446744073709551615, 8, 1)
	$x = 10;
	print(($x++, $x, --$x, $x + $x++ + $x));                      //> (10, 11, 10, 31)
	$x <<= 2; $x -= 4; $x *= 3; $x /= 7; $x %= 10; $x |= 8; $x &= 13; $x ^= 3; $x >>= 1;
	print($x);                                                    //> 7
	print((true && $b, false || 0, (bool)"", (bool)comm, (int8)true + 1)); //> (true, false, false, true, 2)
	print(($b ?: 5, 0 ?: 5, $b > 1 ? "big" : "a longer one"));    //> (2, 5, big)
	print(((pid)-1 == pid - 1, (uint64_t)-1 > 0, (unsigned char)257)); //> (true, true, 1)
	$bytes = (uint8[8])12345;
	printf("%x %x %d\n", $bytes[0], $bytes[$b - 1], (uint64)$bytes); //> 39 30 12345
	print(((int16[])(uint32)0xfffe0001, bswap((uint32)0x12345678), bswap(0x12))); //> ([1,-2], 2018915346, 18)
	let $byte: uint8 = 255; $byte++;
	let $unset;
	print(($byte, $unset));                                       //> (0, 0)
	print((AF_INET, ENOENT, SIGKILL, TCP_ESTABLISHED + 0));       //> (2, 2, 9, 1)
	exit();
}
