#!/bin/bash
# A throw-away Slurm cluster. It needs root and the packages in .ci/debian-packages.
#   cluster.sh start DIR ; cluster.sh exec DIR sinfo ; cluster.sh stop DIR
# Files in DIR/given are copied beside slurm.conf. Of those, job_submit.lua and cli_filter.lua
# turn their plug-ins on, and extra.conf is added to slurm.conf and extra-dbd.conf to slurmdbd.conf.
# Everything runs in private net+pid+mount+uts namespaces whose only interface is lo
# (slurmdbd and srun listen on the wildcard address). Killing one pid ends it all.
set -euo pipefail
cmd=${1:?start|exec|stop}; D=$(realpath -m "${2:?DIR}"); shift 2
export SLURM_CONF=$D/etc/slurm.conf
wait_for() { local t=$((SECONDS+90)); while ((SECONDS<t)); do "$@" >/dev/null 2>&1 && return; sleep 0.2; done; echo "timed out: $*" >&2; "$@"; exit 1; }
init_pid() { local p; p=$(cat "$D/unshare.pid"); grep -qaF "$D" "/proc/$p/cmdline" && tr -d ' ' <"/proc/$p/task/$p/children"; }
case $cmd in
exec) p=$(init_pid); exec nsenter -t "$p" -n -p -m -u --wd="$D/work" "$@" ;;
stop) p=$(init_pid); kill -KILL "$p"; wait_for test ! -e "/proc/$p"; exit ;;
start)
  [ ! -e "$D/etc" ] || { echo "$D is already used" >&2; exit 1; }
  mkdir -p "$D"/{etc,log,run,state,spool,work,db,dev}; chmod 755 "$D"; chmod 1777 "$D/work"
  setsid unshare --net --pid --mount --uts --fork --mount-proc --kill-child \
    bash "$(realpath "$0")" _inner "$D" </dev/null >"$D/log/init.log" 2>&1 &
  echo $! >"$D/unshare.pid"
  for _ in $(seq 1500); do [ -e "$D/ready" ] && exit 0; kill -0 $! 2>/dev/null || break; sleep 0.2; done
  cat "$D/log/init.log" >&2; kill -KILL $! 2>/dev/null; exit 1 ;;
_inner) ;;
*) exit 2 ;;
esac

ip link set lo up
ip addr add 127.0.0.2/8 dev lo   # getaddrinfo(AI_ADDRCONFIG) wants an address besides 127.0.0.1
hostname localhost
# Test users, visible only inside this mount namespace.
cp /etc/passwd /etc/group "$D/etc/"
i=61001; for u in alice bob; do
  echo "$u:x:$i:$i::$D/work:/bin/bash" >>"$D/etc/passwd"; echo "$u:x:$i:" >>"$D/etc/group"; i=$((i+1)); done
mount --bind "$D/etc/passwd" /etc/passwd; mount --bind "$D/etc/group" /etc/group
for i in 0 1 2 3; do mknod "$D/dev/nvidia$i" c 1 3; done   # stand-ins (same numbers as /dev/null)

cat >"$SLURM_CONF" <<E
ClusterName=testcl
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$D/run/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$D/state
SlurmdSpoolDir=$D/spool/%n
SlurmctldPidFile=$D/run/ctld.pid
SlurmdPidFile=$D/run/%n.pid
SlurmctldLogFile=$D/log/ctld.log
SlurmdLogFile=$D/log/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=1
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1000
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
KillWait=2
ReturnToService=0
GresTypes=gpu
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass=$D/run/munge.sock
AccountingStorageTRES=gres/gpu,gres/gpu:a100,gres/gpu:v100
AccountingStorageEnforce=associations
AccountingStoreFlags=job_comment
NodeName=DEFAULT Sockets=2 CoresPerSocket=8 ThreadsPerCore=1 RealMemory=128000
NodeName=gpu01 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 Gres=gpu:a100:4 Features=a100
NodeName=gpu02 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 Gres=gpu:a100:4 Features=a100
NodeName=gpu03 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17003 Gres=gpu:v100:2 Features=v100
NodeName=cpu01 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17004
PartitionName=gpu Nodes=gpu[01-03] Default=YES MaxTime=2-00:00:00 State=UP TRESBillingWeights="CPU=1,Mem=0.25G,GRES/gpu=10"
PartitionName=cpu Nodes=cpu01 MaxTime=INFINITE State=UP
E
cat >"$D/etc/gres.conf" <<E
NodeName=gpu[01-02] Name=gpu Type=a100 File=$D/dev/nvidia[0-3]
NodeName=gpu03 Name=gpu Type=v100 File=$D/dev/nvidia[0-1]
E
echo "CgroupPlugin=cgroup/v1" >"$D/etc/cgroup.conf"
mkdir -p "$D/given"; cp -r "$D/given/." "$D/etc/"; touch "$D"/etc/extra{,-dbd}.conf
[ ! -e "$D/etc/job_submit.lua" ] || echo JobSubmitPlugins=lua >>"$SLURM_CONF"
[ ! -e "$D/etc/cli_filter.lua" ] || echo CliFilterPlugins=lua >>"$SLURM_CONF"
cat "$D/etc/extra.conf" >>"$SLURM_CONF"
install -m600 /dev/stdin "$D/etc/slurmdbd.conf" <<E
AuthType=auth/munge
AuthInfo=socket=$D/run/munge.sock
DbdHost=localhost
DbdAddr=127.0.0.1
SlurmUser=root
PidFile=$D/run/dbd.pid
LogFile=$D/log/dbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
$(cat "$D/etc/extra-dbd.conf")
E
mungekey -c -k "$D/etc/munge.key"
munged -F -f --key-file="$D/etc/munge.key" --socket="$D/run/munge.sock" --pid-file="$D/run/munge.pid" \
  --seed-file="$D/run/munge.seed" >"$D/log/munge.log" 2>&1 &
# Do not skip install-db: without the system tables sacctmgr reports success but associations go missing.
mariadb-install-db --no-defaults --user=root --datadir="$D/db" --skip-test-db --auth-root-authentication-method=normal >"$D/log/dbinit.log" 2>&1
mariadbd --no-defaults --user=root --datadir="$D/db" --socket="$D/run/db.sock" --bind-address=127.0.0.1 \
  --character-set-server=utf8mb4 --innodb-flush-log-at-trx-commit=0 >"$D/log/db.log" 2>&1 &
wait_for mariadb-admin --no-defaults -S "$D/run/db.sock" ping
slurmdbd -D >/dev/null 2>"$D/log/dbd.err" &
wait_for sacctmgr -n list cluster
sacctmgr -i add cluster testcl
sacctmgr -i add account physics,ml
sacctmgr -i add user alice account=ml
sacctmgr -i add user bob account=physics
slurmctld -D -i >/dev/null 2>"$D/log/ctld.err" &
wait_for scontrol ping
for n in gpu01 gpu02 gpu03 cpu01; do mkdir -p "$D/spool/$n"; slurmd -D -N $n >/dev/null 2>"$D/log/$n.err" & done
all_idle() { [ "$(sinfo -hN -o '%t %N' | sort -u | grep -c '^idle ')" = 4 ]; }
wait_for all_idle
touch "$D/ready"
sleep "${SLURM_TEST_TTL:-1800}"   # the cluster ends by itself after this
