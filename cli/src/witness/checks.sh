# found PATTERN FILE: the file must match. The ping-pong programs only print it when data is wrong.
found() {
    grep -Eq "$1" "$2" && ! grep -q 'invalid data' "$2" && return
    echo "expected /$1/ in:"
    cat "$2"
    return 1
}

# shows PATTERN COMMAND...: the command must succeed, and its output must match.
shows() {
    pattern=$1
    shift
    "$@" >/tmp/output 2>&1 || { echo "failed: $*" && cat /tmp/output && return 1; }
    found "$pattern" /tmp/output
}

# serve COMMAND...: starts a server in the target.
serve() {
    target "$@" >/tmp/server 2>&1 &
    server=$!
}

# served PATTERN: that server must succeed, and its output must match.
served() {
    wait "$server" || { echo "the server failed:" && cat /tmp/server && return 1; }
    found "$1" /tmp/server
}

# pair PATTERN COMMAND...: runs both ends of a program that meets itself over TCP.
pair() {
    expected=$1
    shift
    serve "$@"
    wait-for target listening 18515
    shows "$expected" "$@" "$TARGET_IP"
    served "$expected"
}

