# shellcheck shell=bash
# Bash completion for catd. It reads the program's own help, so it knows every command and option.

_catd() {
    local cur prev words cword split candidates
    _init_completion -s || return

    if ((cword == 1)); then
        candidates="--help --version $("$1" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\).*/\1/p')"
    else
        local help
        help=$("$1" "${words[1]}" --help 2>/dev/null)
        case $(awk -v option="$prev" '/^  --/ && $1 == option { print $2 }' <<<"$help") in
        FOLDER) _filedir -d; return ;;
        FILE | MODEL) _filedir; return ;;
        esac
        [[ $split == false && $cur == -* ]] || return
        candidates="--help $(awk '/^  --/ { print $1 }' <<<"$help")"
    fi
    mapfile -t COMPREPLY < <(compgen -W "$candidates" -- "$cur")
}
complete -F _catd catd
