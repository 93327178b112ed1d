# A second address on the storage network, ending like the node's own unless it says otherwise.
{{- $host := .Node.Data.storageHost | default (splitList "." .Node.IP | last) }}
apiVersion: v1alpha1
kind: LinkConfig
name: net0
addresses:
  - address: {{ regexReplaceAll `\d+/` .Data.storageNetwork (printf "%v/" $host) }}
