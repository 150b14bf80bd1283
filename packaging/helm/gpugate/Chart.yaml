apiVersion: v2
name: gpugate
description: Offers each node's GPUs and RDMA NICs to pods, through the node's sysfsd and cused
version: 0.1.0
appVersion: 0.1.0
# The first with ValidatingAdmissionPolicy v1.
kubeVersion: ">=1.30.0-0"
