# From the top of the repository:
#   SOPS_AGE_KEY_FILE=examples/cluster/example-age-key.txt \
#     belayctl render examples/cluster --host worker-2 --explain
clusterName: example
clusterEndpoint: https://192.0.2.10:6443
kubernetesVersion: 1.34.0

data:
  storageNetwork: 198.51.100.0/24

nodes:
  - host: control-1
    role: control-plane
    ip: 192.0.2.10
  - host: worker-1
    role: worker
    ip: 192.0.2.11
  - host: worker-2
    role: worker
    ip: 192.0.2.12
    data:
      storageHost: 200
