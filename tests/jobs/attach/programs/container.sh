#!/bin/sh
# container.sh FOLDER PYTHON_PREFIX COMMAND...
# Runs a command as another user, under a read-only root that has only the system's libraries, one
# Python, and FOLDER/srv as /srv. It has no temporary directory. Start it in new namespaces.
set -eu
root=$1/root
mkdir "$root"
mount -t tmpfs -o mode=755 none "$root"
share() {
    mkdir -p "$root$2"
    mount --bind -o ro "$1" "$root$2"
}
for folder in /usr /lib /lib64 /bin "$2"; do share "$folder" "$folder"; done
share "$1/srv" /srv
shift 2
cd "$root"
mkdir proc dev old
mount -t proc proc proc
touch dev/null
mount --bind /dev/null dev/null
pivot_root . old
umount --lazy /old
mount -o remount,ro /
exec setpriv --reuid 54321 --regid 54321 --clear-groups unshare --user --map-root-user "$@"
