// None of this fits the 512-byte stack, or a verifier that follows every path.
begin {
	$text = "abcdefghij";
	$s = str(&$text);
	printf("%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s%.1s\n", $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s, $s);
	//> aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
	printf("%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d\n", cpu*0+0, cpu*0+1, cpu*0+2, cpu*0+3, cpu*0+4, cpu*0+5, cpu*0+6, cpu*0+7, cpu*0+8, cpu*0+9, cpu*0+0, cpu*0+1, cpu*0+2, cpu*0+3, cpu*0+4, cpu*0+5, cpu*0+6, cpu*0+7, cpu*0+8, cpu*0+9, cpu*0+0, cpu*0+1, cpu*0+2, cpu*0+3, cpu*0+4, cpu*0+5, cpu*0+6, cpu*0+7, cpu*0+8, cpu*0+9, cpu*0+0, cpu*0+1, cpu*0+2, cpu*0+3, cpu*0+4, cpu*0+5, cpu*0+6, cpu*0+7, cpu*0+8, cpu*0+9, cpu*0+0, cpu*0+1, cpu*0+2, cpu*0+3, cpu*0+4, cpu*0+5, cpu*0+6, cpu*0+7, cpu*0+8, cpu*0+9, cpu*0+0, cpu*0+1, cpu*0+2, cpu*0+3, cpu*0+4, cpu*0+5, cpu*0+6, cpu*0+7, cpu*0+8, cpu*0+9, cpu*0+0, cpu*0+1, cpu*0+2, cpu*0+3, cpu*0+4, cpu*0+5, cpu*0+6, cpu*0+7, cpu*0+8, cpu*0+9, cpu*0+0, cpu*0+1, cpu*0+2, cpu*0+3, cpu*0+4, cpu*0+5, cpu*0+6, cpu*0+7, cpu*0+8, cpu*0+9);
	//> 01234567890123456789012345678901234567890123456789012345678901234567890123456789
	$hits = 0;
	unroll(10) {
		if (strcontains($s, "def") && strstr($s, str(&$text, 3)) == 0 || $s == comm) { $hits++; }
	}
	for ($i : 0..3) {
		@wide[$s, $s, $s, $i, kstack, comm] = hist($i, 5);
		for ($j : 0..2) { for ($k : 0..2) { for ($l : 0..2) { if (strcontains($s, "j")) { @deep[$s, $l] = count(); } } } }
	}
	unroll(100) { unroll(100) { @copies[$hits] = sum($hits); } }
	print(@copies[10]); clear(@copies);
	//> 100000
	print(($hits, len(@wide), @deep[$s, 1]));
	//> (10, 3, 12)
	clear(@wide); clear(@deep);
	exit();
}
