# Bash completion for gridkit's commands. It reads their --help, so it has no list to keep up.

# The verbs or the choices for operands in a help text.
_gridkit_operands() {
    sed -n '/^positional arguments:/,/^$/ {
        s/^    \([a-z][a-z-]*\).*/\1/p
        /^  {/ { s/^  {\([^}]*\)}.*/\1/; y/,/\n/; p; }
    }' <<< "$1"
}

# Each option on a line, with what it takes.
_gridkit_options() {
    sed -n '/^  -/ { s/^  //; s/  .*//; s/^\(-[a-z]\), \(--[^ ]*\)\(.*\)/\1\3, \2\3/; s/, /\n/g; p; }' <<< "$1"
}

_gridkit() {
    # Readline also splits at @, = and :, which are in ids and addresses.
    local line=${COMP_LINE:0:COMP_POINT} words
    local current=${line##*[[:space:]]}
    read -ra words <<< "${line%"$current"}"
    local command=("${words[0]/#\~\//$HOME/}") help word previous='' brokers=() choices=''
    help=$("${command[@]}" --help 2> /dev/null)
    for word in "${words[@]:1}"; do
        if [[ $previous == --broker ]]; then
            brokers+=(--broker "$word")
        elif [[ $help == *' ...'$'\n\n'* ]] && _gridkit_operands "$help" | grep -qxFe "$word"; then
            command+=("$word")
            help=$("${command[@]}" --help 2> /dev/null)
        fi
        previous=$word
    done

    local takes
    takes=$(_gridkit_options "$help" | awk -v option="$previous" '$1 == option {print $2}')
    if [[ $current == -* ]]; then
        choices=$(_gridkit_options "$help" | cut -d ' ' -f 1)
    elif [[ $takes == '{'* ]]; then
        choices=$(tr '{,}' '\n' <<< "$takes")
    elif [[ -z $takes && $help =~ $'\n  '(\[NICK\] )?ID[[:space:]] ]]; then
        choices=$(
            timeout 5 "${command[0]%"${command[0]##*/}"}gk-status" "${brokers[@]}" --json 2> /dev/null |
                sed -n 's/^{"id": "\([^"]*\)".*/\1/p'
        )
    elif [[ -z $takes ]]; then
        choices=$(_gridkit_operands "$help")
    fi

    # Not compgen -W, which would expand what a remote broker has sent. With no reply, bash offers files.
    local typed=${current%"$2"}
    COMPREPLY=()
    while read -r word; do
        [[ $word =~ ^[[:alnum:]@:._-]+$ && $word == "$current"* ]] && COMPREPLY+=("${word#"$typed"}")
    done <<< "$choices"
    return 0
}

# Installed, this file is loaded through a link that has the command's name.
complete -o default -F _gridkit "${BASH_SOURCE[0]##*/}" $(compgen -c gk-; compgen -c edg-job-; compgen -c icivis_)
