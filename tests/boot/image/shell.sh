#!/bin/bash
# Runs the scripts that arrive on a virtio port. Each script, and each part of an answer (standard
# output, standard error, exit code), ends with a zero byte. An empty answer says that it is ready.
set -eu

modprobe virtio_console
until port=$(compgen -G '/dev/vport*'); do sleep 0.1; done
exec 3<>"$port"
printf '\0\0%s\0' 0 >&3
while IFS= read -r -d '' script <&3; do
    code=0
    (eval "set -e; $script") </dev/null >/run/test-stdout 2>/run/test-stderr 3<&- &
    wait $! || code=$?
    printf '%s\0' "$(</run/test-stdout)" "$(</run/test-stderr)" "$code" >&3
done
