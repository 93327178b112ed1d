# Talos's older dialect: a static address on VLAN 100.
version: v1alpha1
machine:
  network:
    nameservers: [192.0.2.53]
    interfaces:
      - deviceSelector:
          permanentAddr: "00:00:5e:00:53:01"
        vlans:
          - vlanId: 100
            addresses: [192.0.2.10/24]
            routes:
              - network: 0.0.0.0/0
                gateway: 192.0.2.1
