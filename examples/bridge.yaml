# A bridge for virtual machines, which also carries the host's own address.
apiVersion: v1alpha1
kind: LinkAliasConfig
name: net0
selector:
  match: mac(link.permanent_addr) == "00:00:5e:00:53:01"
---
apiVersion: v1alpha1
kind: BridgeConfig
name: br0
links: [net0]
addresses:
  - address: 192.0.2.10/24
routes:
  - gateway: 192.0.2.1
