# A tagged VLAN over an LACP bond of two NICs.
apiVersion: v1alpha1
kind: LinkAliasConfig
name: net0
selector:
  match: mac(link.permanent_addr) == "00:00:5e:00:53:01"
---
apiVersion: v1alpha1
kind: LinkAliasConfig
name: net1
selector:
  match: mac(link.permanent_addr) == "00:00:5e:00:53:02"
---
apiVersion: v1alpha1
kind: BondConfig
name: bond0
links: [net0, net1]
bondMode: 802.3ad
miimon: 100
lacpRate: fast
xmitHashPolicy: layer3+4
---
apiVersion: v1alpha1
kind: VLANConfig
name: bond0.100
parent: bond0
vlanID: 100
addresses:
  - address: 192.0.2.10/24
routes:
  - gateway: 192.0.2.1
