machine: {nodeLabels: {a: b}, network: {hostname: a, interfaces: [{interface: eth0, mtu: 9000, vlans: [{vlanId: 5}]}]}}
---
machine: {network: {hostname: {$patch: delete}, interfaces: [{interface: eth0, mtu: 0, vlans: [{vlanId: 5, mtu: 1400}]}]}}
---
machine: {nodeLabels: {a: {$patch: delete}}, network: {interfaces: [{interface: eth0, $patch: delete}]}}
