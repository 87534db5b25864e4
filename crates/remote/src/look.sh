# shellcheck shell=sh disable=SC2030,SC2031
# What a host runs before warplight is there. It describes the host, and then obeys requests of four
# lines: a verb, a path, a hash and a size. A reply is lines of `key value`, and then `end`.
#
# It arrives on the shell's standard input, as the requests and the binary do after it. Being one
# compound command that ends in `exit`, it is read whole before it runs, and nothing later is ever
# taken for shell text. Its variables have a prefix, and LC_ALL is set in subshells, so as to change
# nothing that the program inherits.
{
    wl_say() {
        printf '%s %s\n' "$1" "$(printf %s "$2" | tr '\n' ' ')"
    }

    wl_size() {
        wc -c 2>/dev/null <"$1" || echo 0
    }

    wl_is_whole() {
        [ -f "$1" ] && [ "$(sha256sum <"$1")" = "$wl_hash  -" ]
    }

    # Each upload has a file of its own, named by its pid. This finds the longest.
    wl_find_partial() {
        wl_partial='' wl_have=0
        for wl_file in "$wl_path/$wl_hash"/upload.*; do
            if [ -f "$wl_file" ] && [ "$(wl_size "$wl_file")" -gt "$wl_have" ]; then
                wl_partial=$wl_file wl_have=$(wl_size "$wl_file")
            fi
        done
    }

    wl_is_abandoned() {
        [ -n "$wl_partial" ] && ! kill -0 "${wl_partial##*.}" 2>/dev/null
    }

    wl_examine() {
        wl_root=${wl_path%/*}/
        wl_probe=$wl_path/probe.$$
        if ! wl_why=$(export LC_ALL=C && umask 077 && mkdir -p "$wl_path" 2>&1); then
            wl_say unwritable "$wl_why"
        elif [ -h "$wl_path" ] || [ -z "$(find "$wl_path" -prune -user "$wl_uid" ! -perm -020 ! -perm -002)" ]; then
            wl_say foreign yes
        elif ! wl_why=$(export LC_ALL=C && touch "$wl_probe" 2>&1 && chmod 700 "$wl_probe" 2>&1); then
            wl_say unwritable "$wl_why"
        else
            wl_why=$(export LC_ALL=C && "$wl_probe" 2>&1) || wl_say unexecutable "$wl_why"
            rm -f "$wl_probe"
            if wl_is_whole "$wl_path/$wl_hash/warplight"; then wl_say whole yes; fi
            wl_find_partial
            if wl_is_abandoned; then wl_say partial "$wl_have"; fi
        fi
        wl_disk=$(LC_ALL=C df -Pk "$wl_root" 2>/dev/null | tail -n 1)
        wl_say disk "$wl_disk"
        while read -r _ wl_point _ wl_options _; do
            if [ "$wl_point" = "${wl_disk#*% }" ]; then wl_say mounted "$wl_options"; fi
        done 2>/dev/null </proc/mounts
    }

    # An upload whose link died in silence still has its file open, so that one is copied.
    wl_resume() {
        wl_find_partial
        if wl_is_abandoned; then
            mv -f "$wl_partial" "$wl_upload"
        elif [ -n "$wl_partial" ]; then
            cp "$wl_partial" "$wl_upload"
        fi 2>/dev/null
        wl_say have "$(wl_size "$wl_upload")"
    }

    wl_receive() {
        wl_whole=$(($(wl_size "$wl_upload") + wl_bytes))
        # What cannot be written must still be read, or it would be taken for requests.
        wl_why=$(
            export LC_ALL=C
            trap '' XFSZ
            head -c "$wl_bytes" | {
                (mkdir -p "${wl_upload%/*}" && cat >>"$wl_upload") 2>&1 || cat >/dev/null
            }
        )
        if [ -n "$wl_why" ]; then
            wl_say unwritable "$wl_why"
        elif [ "$(wl_size "$wl_upload")" -lt "$wl_whole" ] && [ -f "$wl_upload" ]; then
            # The link has broken. The file stays, for the next run to finish.
            exit 1
        elif wl_is_whole "$wl_upload"; then
            chmod 755 "$wl_upload" && mv -f "$wl_upload" "$wl_path/$wl_hash/warplight"
        fi
        rm -f "$wl_upload"
        if wl_is_whole "$wl_path/$wl_hash/warplight"; then
            rm -f "$wl_path/$wl_hash"/upload.*
            wl_say whole yes
        fi
    }

    wl_start() {
        if wl_why=$("$wl_path" remote-agent --speaks "$wl_bytes" 2>&1 </dev/null); then
            wl_say version "$wl_why"
            echo end
            exec "$wl_path" remote-agent
        fi
        wl_say failed "${wl_why:-it ended without a word}"
    }

    # A login script may have printed a banner, with or without a last newline.
    printf '\n%s%s\n' warplight- looks
    wl_uid=$(id -u)
    wl_say user "$wl_uid"
    wl_say system "$(uname -s)"
    wl_say machine "$(uname -m)"
    wl_say glibc "$(getconf GNU_LIBC_VERSION 2>/dev/null)"
    wl_say home "${HOME:-}"
    wl_say start "$PWD"
    for wl_root in "${XDG_CACHE_HOME:-${HOME:+$HOME/.cache}}" "${TMPDIR:-}" /tmp /var/tmp /dev/shm; do
        case $wl_root in /*) wl_say root "$wl_root" ;; esac
    done
    for wl_file in "$(command -v warplight)" "${HOME:-}/.local/bin/warplight" "${HOME:-}/.cargo/bin/warplight"; do
        if [ -f "$wl_file" ] && [ -x "$wl_file" ]; then wl_say installed "$wl_file"; fi
    done
    for wl_file in cat chmod cp df find head id mkdir mv rm sha256sum tail touch tr uname wc; do
        command -v "$wl_file" >/dev/null || echo "missing $wl_file"
    done
    echo end

    while IFS= read -r wl_verb && IFS= read -r wl_path && IFS= read -r wl_hash && IFS= read -r wl_bytes; do
        wl_upload=$wl_path/$wl_hash/upload.$$
        case $wl_verb in
        examine) wl_examine ;;
        resume) wl_resume ;;
        receive) wl_receive ;;
        start) wl_start ;;
        *) exit 1 ;;
        esac
        echo end
    done
    exit 0
}
