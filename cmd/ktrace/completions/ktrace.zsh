#compdef ktrace

_ktrace() {
	local word=${(Q)PREFIX} answer
	[[ -z $compstate[quote] ]] || word=$PREFIX
	local -a answers described options
	answers=("${(@f)$(${(Q)~words[1]} __complete "${(@Q)words[2,CURRENT-1]}" "$word" 2>/dev/null)}")
	local -i directive=${${answers[-1]#:}:-0}

	# An answer stands for the whole word, or for the value of --flag=value.
	compset -P 1 '--[^=]#='
	for answer in "${(@)answers[1,-2]}"; do
		described+=("${${answer//:/\\:}/$'\t'/:}")
	done
	((directive & 2)) && options=(-S '')
	_describe ktrace described "${options[@]}" && ((directive & 4)) && return
	((directive & 4)) || _files
}

if [[ $funcstack[1] == _ktrace ]]; then
	_ktrace "$@"
else
	compdef _ktrace ktrace
fi
