# This host is behind a tunnel.
apiVersion: v1alpha1
kind: LinkConfig
name: net0
mtu: 1400
