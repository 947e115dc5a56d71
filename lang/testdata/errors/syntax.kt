begin { print(1 }
//^ `}` expected ")", found "}"

begin { print(1);
//^ `{` this { is never closed

begin < print(1)
//^ `<` this action never ends; close it with >

begin /pid { }
//^ `/pid` this predicate never ends

begin { $a = 1 $b = 2 }
//^ `$b` expected ";", found "$b"

begin { $a = ; }
//^ `;` expected an expression

begin end { }
//^ `end` put a comma between probes

42 { }
//^ `42` a block starts with a probe

// Only a comment.
//^ `//` the script has no probes

begin { print("open) }
//^ `"open` this string never ends

begin { /* open }
//^ `/*` this comment never ends

begin { print("\q") }
//^ `"` bad escape

begin { print(“hello”) }
//^ `“` U+201C, a curly opening quote

begin { print("hello”) }
//^ `”` U+201D, a curly closing quote

begin { print(1 – 2) }
//^ `–` an en dash

begin { print('a') }
//^ `'` strings take double quotes

begin { print(1.5) }
//^ `1.5` numbers must be whole

begin { print(18446744073709551616) }
//^ `184` does not fit in 64 bits

begin { print(089) }
//^ `089` not a number in base 8

begin { print($0) }
//^ `$0` there is no parameter

begin { @m[] = 1 }
//^ `[]` nothing between the brackets

begin { let x = 1 }
//^ `x` expected a $variable

# a shell comment
//^ `#` comments start with //

#ifdef X
//^ `#ifdef` this #if has no #endif

#endif
//^ `#endif` without #if

#if 1 / 0
//^ `1` division by zero
#endif

#define F(a, b) a
begin { print(F(1)) }
//^ `F(1)` F takes 2 arguments, not 1

#error no way
//^ `#error` no way

struct s {
	nosuch_t a;
//^ `nosuch_t` unknown type name 'nosuch_t'
}
begin { }

#include <no/such/header.h>
//^ `#include` file not found
begin { }

begin { print(1) }
//^ ` ` U+00A0, a non-breaking space

begin { print(1) }
//^ ` ` U+00A0, a non-breaking space
