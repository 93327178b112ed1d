{apiVersion: v1alpha1, kind: LinkConfig, name: a, addresses: [{address: 192.0.2.1/24}]}
---
{apiVersion: v1alpha1, kind: LinkConfig, name: a, mtu: 9000, addresses: [{address: 192.0.2.1/24, $patch: delete}]}
---
{apiVersion: v1alpha1, kind: NetworkRuleConfig, name: b, ingress: [{subnet: 192.0.2.0/24}]}
---
{apiVersion: v1alpha1, kind: NetworkRuleConfig, name: b, $patch: delete}
