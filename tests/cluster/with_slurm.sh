#!/bin/bash
# Usage, as root: with_slurm.sh COMMAND...
#
# Runs the command beside a Slurm of one node and two CPUs. That Slurm has no authentication, so it gets a network of
# its own; and process ids of its own, so that its daemons and jobs end with this script.
set -euo pipefail
[[ $$ == 1 ]] || exec unshare --net --pid --fork --kill-child --mount-proc bash "$0" "$@"

ip link set lo up
ip address add 127.0.0.2/8 dev lo # With only 127.0.0.1, Slurm resolves no name at all.
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=test
NodeName=localhost CPUs=2 RealMemory=4000
PartitionName=short Nodes=localhost Default=YES
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MailProg=/bin/true
ProctrackType=proctrack/pgid
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
StateSaveLocation=$state
SlurmdSpoolDir=$state
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/node.pid
END
slurmctld -D >"$state/controller.log" 2>&1 &
slurmd -D -N localhost >"$state/node.log" 2>&1 &

until [[ $(sinfo --noheader --format=%t 2>/dev/null) == idle ]]; do
    if ((SECONDS > 60)); then
        echo "Slurm did not start." >&2
        tail -n 20 "$state"/*.log >&2
        exit 1
    fi
    sleep 0.5
done
"$@"
