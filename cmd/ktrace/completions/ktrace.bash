# bash completion for ktrace. It needs no other package.

_ktrace() {
	# COMP_WORDS is also split at colons and equals signs, so the line is split here.
	local line=${COMP_LINE:0:COMP_POINT} words=() word= quote= started= char i
	for ((i = 0; i < ${#line}; i++)); do
		char=${line:i:1}
		case $quote$char in
		"''" | '""') quote= ;;
		\\ | \"\\) word+=${line:++i:1} ;;
		\' | \") quote=$char ;;
		[[:space:]])
			[[ -z $started ]] || words+=("$word")
			word= started=
			continue
			;;
		*) word+=$char ;;
		esac
		started=yes
	done

	local answers
	mapfile -t answers < <("${words[0]/#\~\//$HOME/}" __completeNoDesc "${words[@]:1}" "$word" 2>/dev/null)
	((${#answers[@]} > 0)) || return
	local directive=${answers[-1]#:}
	unset 'answers[-1]'
	((directive & 2)) && compopt -o nospace
	((directive & 4)) && compopt +o default

	# An answer stands for the whole word, or for the value of --flag=value. Readline replaces only $2.
	local flag= answer kept=$((${#word} - ${#2}))
	[[ $word != --*=* ]] || flag=${word%%=*}=
	COMPREPLY=()
	for answer in "${answers[@]}"; do
		answer=$flag$answer
		[[ $answer != "$word"* ]] || COMPREPLY+=("${answer:kept}")
	done
	# Readline closes the quote after an only match, and the script goes on.
	if [[ $quote && ${#COMPREPLY[@]} == 1 ]] && ((directive & 2)); then
		COMPREPLY+=("${COMPREPLY[0]} ")
	fi
}

complete -o default -F _ktrace ktrace
