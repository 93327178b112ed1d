# A trunk port: management on VLAN 100, and storage with jumbo frames on VLAN 200.
apiVersion: v1alpha1
kind: LinkAliasConfig
name: net0
selector:
  match: mac(link.permanent_addr) == "00:00:5e:00:53:01"
---
apiVersion: v1alpha1
kind: LinkConfig
name: net0
mtu: 9000
---
apiVersion: v1alpha1
kind: VLANConfig
name: net0.100
parent: net0
vlanID: 100
mtu: 1500
addresses:
  - address: 192.0.2.10/24
routes:
  - gateway: 192.0.2.1
---
apiVersion: v1alpha1
kind: VLANConfig
name: net0.200
parent: net0
vlanID: 200
mtu: 9000
addresses:
  - address: 198.51.100.10/24
