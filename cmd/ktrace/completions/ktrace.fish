# fish completion for ktrace

function __ktrace_complete
    set -l words (commandline -opc)
    set -l word (commandline -ct | string unescape | string collect)
    set -l answers ($words[1] __complete $words[2..] "$word" 2>/dev/null)
    set -l directive (string trim -l -c : -- $answers[-1])
    set -e answers[-1]

    # An answer stands for the whole word, or for the value of --flag=value.
    set -l flag (string match -r -- '^--[^=]*=' "$word")
    string join \n -- "$flag"$answers
    # Fish closes the quote after an only match, and the script goes on.
    if test (count $answers) = 1 -a (math "bitand($directive, 2)") != 0; and string match -qr '^[\'"]' -- (commandline -ct)
        echo "$flag$answers[1] "
    end
    if test (math "bitand($directive, 4)") = 0
        __fish_complete_path "$word"
    end
end

complete -c ktrace -f -a '(__ktrace_complete)'
