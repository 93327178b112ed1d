# Failover that needs nothing of the switch. The pattern numbers the NICs that have this
# driver, so one file serves many hosts.
apiVersion: v1alpha1
kind: LinkAliasConfig
name: net%d
selector:
  match: link.driver == "ixgbe"
---
apiVersion: v1alpha1
kind: BondConfig
name: bond0
links: [net0, net1]
bondMode: active-backup
primary: net0
miimon: 100
---
apiVersion: v1alpha1
kind: DHCPv4Config
name: bond0
