# net0 is the NIC that was picked at approval. Hosts with a fast NIC get jumbo frames.
{{- $fastest := 0 }}
{{- range .Node.Inventory.links | default list }}
{{-   $fastest = max $fastest .speedMbps }}
{{- end }}
apiVersion: v1alpha1
kind: LinkConfig
name: net0
mtu: {{ ge $fastest 25000 | ternary 9000 1500 }}
