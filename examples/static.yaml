# Static IPv4 and IPv6 addresses, default routes, DNS and a hostname.
apiVersion: v1alpha1
kind: LinkAliasConfig
name: net0
selector:
  match: mac(link.permanent_addr) == "00:00:5e:00:53:01"
---
apiVersion: v1alpha1
kind: LinkConfig
name: net0
addresses:
  - address: 192.0.2.10/24
  - address: 2001:db8::10/64
routes:
  - gateway: 192.0.2.1
  - gateway: 2001:db8::1
---
apiVersion: v1alpha1
kind: ResolverConfig
nameservers:
  - address: 192.0.2.53
searchDomains:
  domains: [example.com]
---
apiVersion: v1alpha1
kind: HostnameConfig
hostname: node1.example.com
