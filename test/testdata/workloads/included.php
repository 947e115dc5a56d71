<?php
// For witness.php.
namespace Store\Front;

function open() { return (fn () => \witness())(); }

open();
