# shellcheck shell=bash
# Completion for rdmatrace. Commands and options are read from --help, so they are always those of this version.

_rdmatrace_offer() { mapfile -t COMPREPLY < <(compgen "$@" -- "${COMP_WORDS[COMP_CWORD]}"); }

# Prints a line for each spelling of each option: the spelling, then the name of its value if it takes one.
_rdmatrace_options() {
  local line pattern='^ +((-[[:alpha:]]), )?(--[[:alnum:]-]+)( ([^ ]+))?'
  while IFS= read -r line; do
    [[ $line =~ $pattern ]] || continue
    echo "${BASH_REMATCH[3]} ${BASH_REMATCH[5]}"
    [[ -z ${BASH_REMATCH[2]} ]] || echo "${BASH_REMATCH[2]} ${BASH_REMATCH[5]}"
  done < <("$1" "$2" --help 2>/dev/null)
}

# The words from index $1 on are a command line of their own.
_rdmatrace_traced_command() {
  if declare -F _command_offset >/dev/null; then
    _command_offset "$1"
  elif ((COMP_CWORD == $1)); then
    _rdmatrace_offer -c
  fi
}

# Where it offers nothing, bash offers file names.
_rdmatrace() {
  local program=${COMP_WORDS[0]/#\~\//$HOME/} command=${COMP_WORDS[1]} option value index word
  local -A value_of=()
  COMPREPLY=()
  if ((COMP_CWORD == 1)); then
    _rdmatrace_offer -W "--help --version $("$program" --help 2>/dev/null | sed -n 's/^  \([a-z]\+\)  .*/\1/p')"
    return
  fi
  while read -r option value; do value_of[$option]=$value; done < <(_rdmatrace_options "$program" "$command")

  value=
  for ((index = 2; index < COMP_CWORD; index++)); do
    word=${COMP_WORDS[index]}
    # Bash splits a value such as ibv_reg_mr:error=ENOMEM at each : and =.
    if [[ $word == [:=] ]]; then
      value=${value:-PART}
    elif [[ -n $value ]]; then
      value=
    elif [[ $command == run && $word == -- ]]; then
      _rdmatrace_traced_command $((index + 1))
      return
    elif [[ $word == -* ]]; then
      value=${value_of[$word]:-}
    elif [[ $command == run ]]; then
      _rdmatrace_traced_command "$index"
      return
    fi
  done

  if [[ $value == *'|'* ]]; then
    _rdmatrace_offer -W "${value//|/ }"
  elif [[ -n $value ]]; then
    return
  elif [[ ${COMP_WORDS[COMP_CWORD]} == -* ]]; then
    _rdmatrace_offer -W "${!value_of[*]}"
  elif [[ $command == run ]]; then
    _rdmatrace_traced_command "$COMP_CWORD"
  fi
}

complete -o default -F _rdmatrace rdmatrace
