# shellcheck shell=bash
# bash completion for ggufs. Commands and options come from --help, so they cannot go stale.

# Offer the lines of standard input that start with $1. Names from a model are never expanded.
_ggufs_offer() {
    local line
    while IFS= read -r line; do
        [[ $line == "$1"* ]] && COMPREPLY+=("$2$line")
    done
}

_ggufs() {
    local program=$1 word=$2 previous=$3 operands=() i
    for ((i = 1; i < COMP_CWORD; i++)); do
        [[ ${COMP_WORDS[i]} == -* || ${COMP_WORDS[i - 1]} == -o ]] ||
            operands+=("${COMP_WORDS[i]}")
    done
    COMPREPLY=()
    if [[ $previous == -o ]]; then
        compopt -o nospace 2>/dev/null
        _ggufs_offer "${word##*,}" "${word%"${word##*,}"}" < <(
            "$program" "${operands[@]:0:1}" --help | sed -nE 's/^  ([a-z_]+=?)(\S*  .*|\S*)$/\1/p'
        )
    elif [[ $word == -* ]]; then
        _ggufs_offer "$word" < <(
            printf '%s\n' -f -o --help --version
            "$program" "${operands[@]:0:1}" --help | sed -nE 's/^  (--[a-z]+) .*/\1/p'
        )
    elif ((${#operands[@]} == 0)); then
        _ggufs_offer "$word" < <(
            "$program" --help | sed -nE 's/^.*ggufs ([a-z]+) .*(MODEL|FROM).*/\1/p'
            compgen -f -- "$word"
        )
    elif ((${#operands[@]} >= 2)); then
        local folder=${word%"${word##*/}"} model=${operands[1]/#\~\//$HOME/}
        case ${operands[0]}:${#operands[@]} in
        ctl:2) _ggufs_offer "$word" < <(printf '%s\n' undo redo revert repair compact apply pull) ;;
        ls:2 | put:2 | cp:2 | mv:[23] | cat:* | rm:*)
            compopt -o nospace 2>/dev/null
            _ggufs_offer "${word##*/}" "$folder" < <("$program" ls "$model" "$folder" 2>/dev/null)
            ;;
        esac
    fi
}

complete -o default -o filenames -F _ggufs ggufs
