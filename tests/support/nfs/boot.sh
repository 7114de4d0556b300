#!/bin/bash
# The guest's first process. It makes the machine's files writable, in memory only, and leaves the
# rest to inside.py. The kernel's command line sets GUEST, TOOLS, CHECKOUT and PYTHON.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

layers=/mnt
mount -t proc proc /proc
mount -t tmpfs -o size=2g layers $layers
mkdir $layers/{lib,changes,scratch,merged}
ln -s "$TOOLS/usr/lib/uml/modules" $layers/lib/modules
ln -s "$(find "$TOOLS"/{,usr/}bin -name kmod 2>/dev/null)" $layers/modprobe
LD_LIBRARY_PATH=$TOOLS/usr/lib/x86_64-linux-gnu \
    $layers/modprobe --dirname $layers --all overlay veth nfsd nfsv3 nfsv4

new=$layers/merged
mount -t overlay -o lowerdir=/,upperdir=$layers/changes,workdir=$layers/scratch root $new
mount -t hostfs -o "$GUEST" guest "$new$GUEST"
mount -t proc proc $new/proc
mount -t sysfs sys $new/sys
mount -t devtmpfs dev $new/dev
mkdir -p $new/dev/{pts,shm}
mount -t devpts pts $new/dev/pts
mount -t tmpfs -o mode=755 run $new/run
ln -s /proc/self/fd $new/dev/fd
ln -s fd/0 $new/dev/stdin
ln -s fd/1 $new/dev/stdout
ln -s fd/2 $new/dev/stderr
pivot_root $new $new/mnt

# This shell stays, to collect the processes that lose their parents.
cd "$CHECKOUT"
"$PYTHON" -m tests.support.nfs.inside || true
echo o >/proc/sysrq-trigger
sleep 60
