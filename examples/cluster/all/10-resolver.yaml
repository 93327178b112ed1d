apiVersion: v1alpha1
kind: ResolverConfig
nameservers:
  - address: 192.0.2.53
searchDomains:
  domains:
    - example.com
