format: gpugate-config
version: 1
run_dir: /run/other
state_dir: /var/lib/other
sysfsd:
  source: hgx-h100
  metrics: 127.0.0.1:9410
cused:
  metrics: "[::1]:9411"
  cdi_dir: /etc/cdi
  seccomp_base: /usr/share/containers/seccomp.json
  privileged: [profiling, verbs-raw]
  allow_unsealed: true
  allow_unlisted_driver: true
  nvidia_tables: /opt/tables
  nvidia_dirs: [/opt/nvidia/lib]
