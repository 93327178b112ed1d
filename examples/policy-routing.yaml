# Two uplinks. Traffic from the second address leaves by the second gateway.
apiVersion: v1alpha1
kind: LinkConfig
name: eth0
addresses:
  - address: 192.0.2.10/24
routes:
  - gateway: 192.0.2.1
---
apiVersion: v1alpha1
kind: LinkConfig
name: eth1
addresses:
  - address: 198.51.100.10/24
routes:
  - destination: 198.51.100.0/24
    table: 100
  - gateway: 198.51.100.1
    table: 100
---
apiVersion: v1alpha1
kind: RoutingRuleConfig
name: "1000"
src: 198.51.100.10/32
table: 100
