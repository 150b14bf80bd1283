# The settings of sysfsd and cused, with their defaults. After a change, run
# `cused serve --check` and then `systemctl restart sysfsd cused`; no job is harmed.
format: gpugate-config
version: 1

# run_dir: /run/gpugate
# state_dir: /var/lib/gpugate

sysfsd:
  # The machine whose devices are offered: /sys, a preset or a file.
  # source: /sys

  # Off by default.
  # metrics: 127.0.0.1:9410

  # Any other Xid makes its GPU unhealthy.
  # ignored_xids: [13, 31, 43, 45, 68, 109]

cused:
  # Off by default.
  # metrics: 127.0.0.1:9411

  # cdi_dir: /var/run/cdi

  # Your runtime's default seccomp profile, into which gpugate's rules are merged.
  # Without one, a short deny list is the base.
  # seccomp_base: /usr/share/containers/seccomp.json

  # Keep the base's rules for containers with these Linux capabilities, such as
  # SYS_PTRACE, which allows pidfd_getfd.
  # seccomp_caps: []

  # Refuse to start a container that has a lease and lacks the profile. Recommended:
  # such a container passes nvidia-smi, and fails later in CUDA.
  # require_profile: false

  # Those that a lease may be given by name: rdma, profiling, fabric-imex-mgmt,
  # verbs-raw, verbs-devx, umad and gdrcopy.
  # privileged: []

  # Whether a lease may ask for direct isolation, which ATS, HMM, nvidia-peermem and GDRCopy
  # need. The risk: a hostile program can then race the filter on controls and classes.
  # allow_direct: false

  # That of a lease that asks for none: strict or direct.
  # isolation: strict

  # The limits of each worker's cgroup. Without the first, it is half of the node's memory.
  # worker_memory_mib:
  # worker_tasks: 8192

  # Let static and musl programs use NICs. The risk: a hostile program can change
  # a verb after the check, and so use its NICs as if it had every capability.
  # allow_unsealed: false

  # Give no new lease /dev/infiniband/rdma_cm, which can name any NIC of the network
  # namespace. Programs that connect through librdmacm then fail.
  # withhold_rdma_cm: false

  # Refuse an NVIDIA driver that no table lists. By default, a later release of a
  # known branch gets the table of the release before it, with a warning.
  # require_listed_driver: false

  # Where `cused nvidia-table` puts tables. A new one needs no restart.
  # nvidia_tables: /etc/gpugate/nvidia

  # Where NVIDIA's libraries and programs are found. With [], none is mounted.
  # nvidia_dirs: [/usr/lib/x86_64-linux-gnu, /usr/lib64, /usr/bin]

# Each step reads these as it starts. See docs/slurm.md.
slurm:
  # Let steps make user namespaces, as Apptainer and enroot need.
  # user_namespaces: false

  # A step's NICs: nearest, all or none.
  # nic_choice: nearest

  # The ibdevs that steps may get. With [], any.
  # nics: []

  # The bus ids of the GPUs in gres.conf, if that leaves some out.
  # gpus: []

  # The capabilities of each lease, as for --caps. A privileged one must be in cused.privileged too.
  # capabilities: []

  # Further character devices that a step keeps, if the node has them and Slurm allows them.
  # devices: [/dev/fuse, /dev/knem, /dev/xpmem]
