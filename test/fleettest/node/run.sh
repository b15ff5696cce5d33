# The first process of a real node, in mount and process namespaces of its own. Its folder is the working folder.
set -eu

# containerd and the kubelet have fixed paths in these, which other nodes must not share.
for folder in /run /var/lib /var/log; do
  mount -t tmpfs node "$folder"
done

# The kubelet changes these settings of the whole machine unless it finds the values that it wants.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  name=${setting%=*}
  echo "${setting#*=}" >"/run/${name##*/}"
  [ ! -e "/proc/sys/$name" ] || mount --bind "/run/${name##*/}" "/proc/sys/$name"
done

containerd --config containerd.toml --log-level warn &
ctr --connect-timeout 1m --namespace k8s.io images import --snapshotter native image.tar

# The shell stays, to collect orphans.
kubelet --config kubelet.yaml --kubeconfig kubeconfig --hostname-override "$1" &
wait $!
