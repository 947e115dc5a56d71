config = { max_strlen = 100 }
begin {
	$s = "hi"; $s = "hello world"; $t = "hi";
	printf("%s|%-4s|%d %d %d\n", $s, $t, strlen($s), sizeof($s), sizeof("abc")); //> hello world|hi  |11 12 4
	print(($s == "hello world", $s == "hello", $t != $s, $t == "hi", "" == "")); //> (true, false, true, true, true)
	$n = 5;
	print((str($s, $n), str($s, 0), $s[1], $t[$n - 3], "é"));                   //> (hell, , 101, 0, é)
	print((strncmp($s, "help", 3), strncmp($s, "help", 4), strncmp($t, "hi", 50))); //> (0, 1, 0)
	print((strstr($s, "o w"), strstr($s, "worlds"), strstr($s, ""), strcontains($t, $s))); //> (4, -1, 0, false)
	@size = 3; print((str($s, @size), str($s, -@size), str($s, @size << 40))); clear(@size); //> (he, , hello world)
	$long = str(&$s);
	$other = "hello world, and then some more text, so that this string is longer than a short one";
	print(($long == $s, $long == $other, str($other, 12) == $long));            //> (true, false, true)
	// What lay behind the NUL is no part of a key.
	$reused = $other; $reused = $long;
	@keys[$long] = count(); @keys[$reused] = count(); @keys["hello world"] = count();
	print(len(@keys));                                                          //> 1
	clear(@keys);
	$huge = "0123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789abc";
	print(strlen(str(&$huge)));                                                 //> 99
	printf("%s\n", str(&$huge, 102));                                           //> 012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678..
	printf("%r %rx %rh\n", buf("a\tb", 3), buf($t, 2), buf(&$n, $n - 4));       //> a\x09b \x68\x69 05
	print(((int8[])"ab", (string[3])$s, memcmp($s, "help", 3), memcmp($s, "help", 4) < 0)); //> ([97,98,0], he, 0, true)
	printf("%rh\n", (buffer[2])(&$s));                                          //> 68 65
	$errno = 2; $odd = -4242;
	print((strerror($errno), strerror($odd), signal_name($errno), syscall_name($odd))); //> (No such file or directory, Unknown error -4242, Interrupt, syscall_-4242)
	print((ntop(2, 0x0100007f), ntop(pton("::1")), (uint32)pton("1.0.0.0")));   //> (127.0.0.1, ::1, 1)
	print("\x41\102 \"q\" \\");                                                 //> AB "q" \
	exit();
}
