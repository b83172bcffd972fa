#!/bin/sh
# Stands in for Samsung's devicefarm-cli, as ExecuTorch's CI uses it. FARM is a folder for its state.
# It takes the worse reading of what is not documented: no call but -Q tells of a failure.
echo "$1" >>"$FARM/calls"
state=$(cat "$FARM/state" 2>/dev/null)
case $1 in
-Q)
    [ ! -e "$FARM/refuse" ] || { echo "Authentication failed" >&2; exit 1; }
    echo queued >"$FARM/state" ;;
-C)
    case $state in
    queued) echo "Waiting in the queue" >&2; [ -e "$FARM/crowded" ] || echo ours >"$FARM/state" ;;
    ours) echo "Device ASSIGNED" ;;
    *) echo "Device is not assigned" ;;
    esac ;;
-d) rm -f "$FARM/state" ;;
*)
    [ "$state" = ours ] || { echo "No device"; exit 0; }
    case $1 in
    -E) PATH=$FARM/bin "$FARM/bin/sh" -c "$2" ;;
    -U) cp "$2" "$3/" ;;
    -D) mkdir -p "$3" && cp -r "$2" "$3/" ;;
    esac ;;
esac
exit 0
